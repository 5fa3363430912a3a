"""ICDAR 2017 Historical-WI: its official archives, or the folders that they unpack to."""

from pathlib import Path
from typing import NamedTuple

from wrlib.datasets.zenodo import fetch_from_zenodo
from wrlib.io.download import find_copy, unpacked_folder

RECORD_URL = "https://zenodo.org/records/1324999"
API_URL = "https://zenodo.org/api/records/1324999"


class Part(NamedTuple):
    archive: str
    folder: str  # inside the archive
    pages: int


PARTS = {  # by colour: the training part, then the test part
    False: (
        Part("icdar17-historicalwi-training-binarized.zip", "icdar2017-training-binary", 1182),
        Part("ScriptNet-HistoricalWI-2017-binarized.zip", "ScriptNet-HistoricalWI-2017-binarized", 3600),
    ),
    True: (
        Part("icdar17-historicalwi-training-color.zip", "icdar2017-training-color", 1182),
        Part("ScriptNet-HistoricalWI-2017-color.zip", "ScriptNet-HistoricalWI-2017-color", 3600),
    ),
}


def historical_wi_folders(root: Path, colour: bool = False) -> list[Path]:
    """The training and test folders under `root` or its `historical-wi`; archives there are unpacked."""
    name = "historical-wi-colour" if colour else "historical-wi"
    return [
        unpacked_folder(root / "historical-wi", part.archive, part.folder, name) for part in PARTS[colour]
    ]


def fetch_historical_wi(root: Path, colour: bool = False) -> Path:
    """Download the archives that are missing, checked against the md5 sums that Zenodo publishes."""
    home = root / "historical-wi"
    missing = [part.archive for part in PARTS[colour] if find_copy(home, part.archive, part.folder) is None]
    fetch_from_zenodo(f"{RECORD_URL}/files", API_URL, missing, home)
    return historical_wi_folders(root, colour)[0].parent
