"""ICDAR 2017 Historical-WI: its official archives, or the folders that they unpack to."""

from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from wrlib.data.download import download, unpack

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
    folders = []
    for part in PARTS[colour]:
        source = _find(root, part)
        if source is None:
            raise FileNotFoundError(
                f"Historical-WI is not in {root / 'historical-wi'}: run `wrlib fetch historical-wi"
                f"{'-colour' if colour else ''}`, or put {part.archive} or its folder {part.folder} there"
            )
        folders.append(source if source.is_dir() else _unpacked(source, part, root / "historical-wi"))
    return folders


def fetch_historical_wi(root: Path, colour: bool = False) -> Path:
    """Download the archives that are missing, checked against the md5 sums that Zenodo publishes."""
    missing = [part.archive for part in PARTS[colour] if _find(root, part) is None]
    checksums = _published_checksums(missing, root) if missing else {}
    for archive in missing:
        download(f"{RECORD_URL}/files/{archive}", root / "historical-wi" / archive, checksums[archive])
    return historical_wi_folders(root, colour)[0].parent


def _find(root: Path, part: Part) -> Path | None:
    homes = (root / "historical-wi", root)
    # Unzipping by double click adds a folder that is named after the archive.
    names = (f"{Path(part.archive).stem}/{part.folder}", part.folder, part.archive)
    return next((home / name for name in names for home in homes if (home / name).exists()), None)


def _unpacked(archive: Path, part: Part, home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".unpack.lock"):
        if not (home / part.folder).is_dir():
            unpack(archive, home)
    if not (home / part.folder).is_dir():
        raise ValueError(f"{archive}: the archive has no folder {part.folder}")
    return home / part.folder


def _published_checksums(archives: list[str], root: Path) -> dict[str, str]:
    import requests

    try:
        response = requests.get(API_URL, timeout=30)
        response.raise_for_status()
        sums = {file["key"]: file["checksum"].removeprefix("md5:") for file in response.json()["files"]}
        return {archive: sums[archive] for archive in archives}
    except (requests.RequestException, KeyError) as error:
        raise OSError(
            f"could not get the list of files from {API_URL} ({type(error).__name__}). Try again, or save "
            f"{' and '.join(archives)} from {RECORD_URL} in {root / 'historical-wi'}"
        ) from error
