import pytest

from wrlib.datasets import clamm
from wrlib.datasets.class_sets import load_class_set
from wrlib.datasets.fetch import fetch


def test_clamm_goes_on_past_a_row_without_an_image_and_the_reverse(
    server, root, monkeypatch, picture, zipped, zenodo
):
    headers = "FILENAME;SCRIPT_TYPE;DATE_TYPE", "task;FILE_NAME;Script_type_ICDAR2017;DATE_ICDAR"
    archives = {}
    for part, header, tag in zip(clamm.PARTS, headers, ("", "1;"), strict=True):
        rows = [header, *(f"{tag}P_{n}.tif;{2 + 8 * (n % 2)};{n % 3 + 1}" for n in range(13))]
        files = {f"{part}/P_{n}.TIF": picture("TIFF") for n in range(1, 14)}
        files |= {f"{part}/@{part}.csv": "\r\n".join(rows), f"{part}/Thumbs.db": "x"}
        archives[f"{part}.zip"] = zipped(files)
    zenodo(archives)
    monkeypatch.setattr(clamm, "URL", f"{server.url}/files")
    monkeypatch.setattr(clamm, "API_URL", f"{server.url}/api")
    name, content = next(iter(archives.items()))
    server.serve(f"files/{name}", content + b"!")
    with pytest.raises(ValueError, match="was discarded"):
        fetch("clamm")
    zenodo(archives)
    fetch("clamm")
    with pytest.warns() as caught:
        scripts, dates = load_class_set("clamm-script"), load_class_set("clamm-date")
    assert "no image (P_0.tif); 12 are used" in str(caught[0].message)
    assert "no label (P_13.TIF)" in str(caught[1].message)
    assert (scripts.classes, dates.classes, len(dates.test.labels)) == (["2", "10"], ["1", "2", "3"], 12)


@pytest.mark.filterwarnings("error")
def test_the_mistyped_row_finds_its_image(root, read_only, picture):
    for part in clamm.PARTS:
        (root / part).mkdir(parents=True)
        (root / part / "IRHT_P_009793.tif").write_bytes(picture("TIFF"))
        (root / part / f"@{part}.csv").write_text("FILE_NAME;DATE_ICDAR\nIRHT_P_009783.tif;11\n")
    read_only()
    assert {page.name: date for page, date in clamm.read_clamm(root, "date")[1].items()} == {
        "IRHT_P_009793.tif": "11"
    }
