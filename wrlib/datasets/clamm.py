"""CLaMM 2017: medieval Latin manuscripts by script and by date. The test set is that of tasks 1 and 3."""

from pathlib import Path

from wrlib.datasets.class_folders import Labelled, labelled_by_file
from wrlib.datasets.zenodo import fetch_from_zenodo
from wrlib.io.download import find_copy, unpacked_folder
from wrlib.io.files import atomic_write, cache_folder, content_hash

URL = "https://zenodo.org/records/5527690/files"
API_URL = "https://zenodo.org/api/records/5527690"
PARTS = ("ICDAR2017_CLaMM_Training", "ICDAR2017_CLaMM_task1_task3")
COLUMNS = {"script": ("SCRIPT_TYPE", "Script_type_ICDAR2017"), "date": ("DATE_TYPE", "DATE_ICDAR")}
MISTYPED, MEANT = "IRHT_P_009783", "IRHT_P_009793"  # a row of the test set, and its image


def fetch_clamm(root: Path) -> Path:
    """Download the archives that are missing, checked against the md5 sums that Zenodo publishes."""
    home = root / "clamm"
    missing = [f"{part}.zip" for part in PARTS if find_copy(home, f"{part}.zip", part) is None]
    fetch_from_zenodo(URL, API_URL, missing, home)
    for part in PARTS:
        unpacked_folder(home, f"{part}.zip", part, "clamm")
    return home


def read_clamm(root: Path, task: str) -> list[Labelled]:
    """The training pages and the test pages, labelled by "script" or "date"."""
    folders = [unpacked_folder(root / "clamm", f"{part}.zip", part, "clamm") for part in PARTS]
    return [
        labelled_by_file(folder, _corrected(folder / f"@{part}.csv"), COLUMNS[task])
        for part, folder in zip(PARTS, folders, strict=True)
    ]


def _corrected(labels: Path) -> Path:
    """The label file, or a copy in the cache with the mistyped row mended, unless the user has seen to it."""
    content = labels.read_bytes() if labels.is_file() else b""
    if (
        MISTYPED.encode() not in content
        or MEANT.encode() in content
        or not any(labels.parent.glob(f"{MEANT}.*"))
    ):
        return labels
    copy = cache_folder() / "clamm" / content_hash(labels)[:16] / labels.name
    with atomic_write(copy) as temporary:
        temporary.write_bytes(content.replace(MISTYPED.encode(), MEANT.encode()))
    return copy
