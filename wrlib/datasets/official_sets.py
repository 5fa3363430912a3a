"""Download and read the official files of ICDAR 2017 Historical-WI, CLaMM 2017 and Kuzushiji-MNIST.

Every download is checked against the md5 sum that its publisher gives.
"""

import gzip
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wrlib.datasets.storage import find_copy, unpacked_folder
from wrlib.io.download import download, download_json, md5_of
from wrlib.io.files import atomic_write, cache_folder, content_hash


class Archive(NamedTuple):
    name: str
    folder: str  # the folder inside the archive that holds the pages
    pages: int = 0  # the official number of pages, or 0 if the number is not checked


ZENODO_URL = "https://zenodo.org"
HISTORICAL_WI_RECORD, CLAMM_RECORD = 1324999, 5527690

HISTORICAL_WI = {  # the training archive and the test archive of each version
    "historical-wi": (
        Archive("icdar17-historicalwi-training-binarized.zip", "icdar2017-training-binary", 1182),
        Archive("ScriptNet-HistoricalWI-2017-binarized.zip", "ScriptNet-HistoricalWI-2017-binarized", 3600),
    ),
    "historical-wi-colour": (
        Archive("icdar17-historicalwi-training-color.zip", "icdar2017-training-color", 1182),
        Archive("ScriptNet-HistoricalWI-2017-color.zip", "ScriptNet-HistoricalWI-2017-color", 3600),
    ),
}

CLAMM = (  # the training set, and the test set of the competition's tasks 1 and 3
    Archive("ICDAR2017_CLaMM_Training.zip", "ICDAR2017_CLaMM_Training"),
    Archive("ICDAR2017_CLaMM_task1_task3.zip", "ICDAR2017_CLaMM_task1_task3"),
)
# For each task, the headings of its column, which differ between the two label files.
CLAMM_COLUMNS = {"script": ("SCRIPT_TYPE", "Script_type_ICDAR2017"), "date": ("DATE_TYPE", "DATE_ICDAR")}

KMNIST_URL = "http://codh.rois.ac.jp/kmnist/dataset/kmnist"
KMNIST_CLASSES = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
KMNIST_MD5 = {
    "train-images-idx3-ubyte.gz": "bdb82020997e1d708af4cf47b453dcf7",
    "train-labels-idx1-ubyte.gz": "e144d726b3acfaa3e44228e80efcd344",
    "t10k-images-idx3-ubyte.gz": "5c965bf0a639b31b8f53240b1b52f4d7",
    "t10k-labels-idx1-ubyte.gz": "7320c461ea6c1c855c0b718fb2a4b134",
}


def fetch_historical_wi(name: str, root: Path) -> Path:
    _fetch_from_zenodo(HISTORICAL_WI_RECORD, HISTORICAL_WI[name], root / "historical-wi")
    return historical_wi_folders(name, root)[0].parent


def historical_wi_folders(name: str, root: Path) -> list[Path]:
    """Return the training folder and the test folder, unpacking their archives if necessary."""
    return [
        unpacked_folder(root / "historical-wi", part.name, part.folder, name) for part in HISTORICAL_WI[name]
    ]


def fetch_clamm(root: Path) -> Path:
    _fetch_from_zenodo(CLAMM_RECORD, CLAMM, root / "clamm")
    clamm_folders(root)
    return root / "clamm"


def clamm_folders(root: Path) -> list[Path]:
    """Return the training folder and the test folder, unpacking their archives if necessary."""
    return [unpacked_folder(root / "clamm", part.name, part.folder, "clamm") for part in CLAMM]


def clamm_label_file(folder: Path) -> Path:
    """Return the label file of a CLaMM folder, or a corrected copy of it in the cache.

    One row of the official test set names no image, and one image has no row. Their names differ by one digit, so
    they are taken to belong together, unless the user has already renamed either.
    """
    mistyped, meant = "IRHT_P_009783", "IRHT_P_009793"
    labels = folder / f"@{folder.name}.csv"
    content = labels.read_bytes() if labels.is_file() else b""
    if mistyped.encode() not in content or meant.encode() in content or not any(folder.glob(f"{meant}.*")):
        return labels
    copy = cache_folder() / "clamm" / content_hash(labels)[:16] / labels.name
    with atomic_write(copy) as temporary:
        temporary.write_bytes(content.replace(mistyped.encode(), meant.encode()))
    return copy


def _fetch_from_zenodo(record: int, archives: Iterable[Archive], home: Path) -> None:
    """Download those archives of a Zenodo record of which the user has no copy, whether zipped or unpacked."""
    missing = [archive.name for archive in archives if not find_copy(home, archive.name, archive.folder)]
    if not missing:
        return
    record_url, api_url = f"{ZENODO_URL}/records/{record}", f"{ZENODO_URL}/api/records/{record}"
    advice = f"Try again, or save {' and '.join(missing)} from {record_url} in {home}"
    try:
        sums = {file["key"]: file["checksum"] for file in download_json(api_url, advice)["files"]}
        wanted = {name: sums[name].removeprefix("md5:") for name in missing}
    except (KeyError, TypeError) as error:
        raise OSError(f"the list of files at {api_url} lacks {error}. {advice}") from None
    for name, md5 in wanted.items():
        download(f"{record_url}/files/{name}", home / name, md5)


def fetch_kmnist(root: Path) -> Path:
    for name, md5 in KMNIST_MD5.items():
        download(f"{KMNIST_URL}/{name}", root / "kmnist" / name, md5)
    return root / "kmnist"


def read_kmnist(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images (N, 28, 28) and the labels of the split "train" or "test"."""
    stem = {"train": "train", "test": "t10k"}[split]
    images = _read_array(root / "kmnist", f"{stem}-images-idx3-ubyte.gz", f"kmnist-{split}-imgs.npz")
    labels = _read_array(root / "kmnist", f"{stem}-labels-idx1-ubyte.gz", f"kmnist-{split}-labels.npz")
    if len(images) != len(labels):
        raise ValueError(f"{root / 'kmnist'}: {len(images)} {split} images, but {len(labels)} labels")
    return images, labels.astype(np.int64)


def _read_array(folder: Path, idx_name: str, numpy_name: str) -> np.ndarray:
    """Read one of KMNIST's arrays, which are published both as gzipped IDX files and as NumPy files."""
    path = next((folder / name for name in (idx_name, numpy_name) if (folder / name).is_file()), None)
    if path is None:
        raise FileNotFoundError(
            f"{folder / idx_name} is missing: run `wrlib fetch kmnist`, or save it or {numpy_name} there. "
            "The data set kmnist-test needs the two test files only"
        )
    try:
        if path.name == numpy_name:
            return np.load(path)["arr_0"]
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        array = np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, LookupError, zlib.error, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged or cut short ({error}): delete it and fetch it again") from None
    if md5_of(path) != KMNIST_MD5[idx_name]:
        warnings.warn(
            f"{path} is not the official file: it may be MNIST's, which has the same name, or a KMNIST from "
            "before February 2019, which has blank and repeated images",
            stacklevel=2,
        )
    return array
