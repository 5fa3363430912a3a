import pytest

from wrlib.search.index import open_index
from wrlib.search.indexing import update_index

LABELS = "file,scribe,shelfmark\nw0/0.png,Anna,MS 1\nw9/lost.png,Bo,MS 2\n"


def test_rows_and_pages_without_a_partner_are_reported(scans, index, wrlib, capsys):
    (scans / "labels.csv").write_text(LABELS)
    assert wrlib("index", scans, "--out", index) == 0
    summary = update_index(scans, index).labels
    assert str(summary) in capsys.readouterr().out and summary.writer_column == "scribe"
    assert summary.rows_without_page == ["w9/lost.png"] and len(summary.pages_without_row) == 5


@pytest.mark.filterwarnings("ignore:.*has been deleted")
@pytest.mark.parametrize("given", [False, True])
def test_labels_move_with_the_folder_and_go_with_their_file(scans, index, given):
    name = "catalogue.csv" if given else "labels.csv"
    (scans / name).write_text(LABELS)
    update_index(scans, index, labels=scans / name if given else None)
    moved = scans.rename(scans.with_name("moved"))
    (moved / name).write_text(LABELS.replace("Anna", "Cleo"))
    update_index(moved, index)
    assert open_index(index).pages[0].columns == {"writer": "Cleo", "shelfmark": "MS 1"}
    (moved / name).unlink()
    update_index(moved, index)
    assert not any(page.columns for page in open_index(index).pages)


def test_a_stray_label_file_only_draws_a_warning(scans, index):
    (scans / "labels.txt").write_text("notes on the boxes")
    with pytest.warns(match="keeps the labels"):
        assert update_index(scans, index).pages == 6


@pytest.mark.parametrize(
    ("table", "first", "last"),
    [
        (
            "file,writer,place\nw0/0.png,Anna,Köln\nw2/1.png,unknown,Prag\n",
            {"writer": "Anna", "place": "Köln"},
            {"place": "Prag"},
        ),
        ("file,writer\nw0,Anna\nw2/,?\n", {"writer": "Anna"}, {}),
        ("folder,shelfmark\nw0,MS 1\nw2,MS 3\n", {"shelfmark": "MS 1"}, {"shelfmark": "MS 3"}),
        ("FILENAME,ID\nw0/0.png,7\nw0/1.png,7\nw2/1.png,8\n", {"writer": "7"}, {"writer": "8"}),
        ("Bild,Signatur\nw0/0.png,MS 1\nw2/1.png,MS 3\n", {"Signatur": "MS 1"}, {"Signatur": "MS 3"}),
    ],
    ids=["placeholder", "folders", "catalogue of folders", "HisIR19", "other headings"],
)
def test_a_given_label_file_is_read_as_everywhere_else(tmp_path, scans, index, wrlib, table, first, last):
    (tmp_path / "list.csv").write_text(table, "utf-8")
    assert wrlib("index", scans, "--out", index, "--labels", tmp_path / "list.csv") == 0
    pages = open_index(index).pages
    assert (pages[0].columns, pages[-1].columns) == (first, last)
