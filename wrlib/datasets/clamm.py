"""CLaMM 2017: medieval Latin manuscripts by script and by date. The test set is that of tasks 1 and 3."""

from pathlib import Path

from wrlib.datasets.class_folders import Labelled, labelled_by_file
from wrlib.io.archives import find_copy, unpacked_folder
from wrlib.io.download import download

URL = "https://clamm.irht.cnrs.fr/wp-content/uploads"
PARTS = ("ICDAR2017_CLaMM_Training", "ICDAR2017_CLaMM_task1_task3")
COLUMNS = {"script": ("SCRIPT_TYPE", "Script_type_ICDAR2017"), "date": ("DATE_TYPE", "DATE_ICDAR")}


def fetch_clamm(root: Path) -> Path:
    """No checksums are published, so the archives' own are what verifies them."""
    home = root / "clamm"
    for part in PARTS:
        if find_copy(home, f"{part}.zip", part) is None:
            download(f"{URL}/{part}.zip", home / f"{part}.zip")
        unpacked_folder(home, f"{part}.zip", part, "clamm")
    return home


def read_clamm(root: Path, task: str) -> list[Labelled]:
    """The training pages and the test pages, labelled by "script" or "date"."""
    folders = [unpacked_folder(root / "clamm", f"{part}.zip", part, "clamm") for part in PARTS]
    return [
        labelled_by_file(folder, folder / f"@{part}.csv", COLUMNS[task])
        for part, folder in zip(PARTS, folders, strict=True)
    ]
