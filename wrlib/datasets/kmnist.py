"""Kuzushiji-MNIST, from its official IDX files or their NumPy twins."""

import gzip
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

from wrlib.io.download import download, md5_of

URL = "http://codh.rois.ac.jp/kmnist/dataset/kmnist"
CLASSES = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
MD5 = {
    "train-images-idx3-ubyte.gz": "bdb82020997e1d708af4cf47b453dcf7",
    "train-labels-idx1-ubyte.gz": "e144d726b3acfaa3e44228e80efcd344",
    "t10k-images-idx3-ubyte.gz": "5c965bf0a639b31b8f53240b1b52f4d7",
    "t10k-labels-idx1-ubyte.gz": "7320c461ea6c1c855c0b718fb2a4b134",
}


def fetch_kmnist(root: Path) -> Path:
    for name, md5 in MD5.items():
        download(f"{URL}/{name}", root / "kmnist" / name, md5)
    return root / "kmnist"


def read_kmnist(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images (N, 28, 28) and labels of "train" or "test"."""
    stem = {"train": "train", "test": "t10k"}[split]
    images = _read(root / "kmnist", f"{stem}-images-idx3-ubyte.gz", f"kmnist-{split}-imgs.npz")
    labels = _read(root / "kmnist", f"{stem}-labels-idx1-ubyte.gz", f"kmnist-{split}-labels.npz")
    if len(images) != len(labels):
        raise ValueError(f"{root / 'kmnist'}: {len(images)} {split} images, but {len(labels)} labels")
    return images, labels.astype(np.int64)


def _read(folder: Path, idx_name: str, numpy_name: str) -> np.ndarray:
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
    if md5_of(path) != MD5[idx_name]:
        warnings.warn(
            f"{path} is not the official file: it may be MNIST's, which has the same name, or a KMNIST from "
            "before February 2019, which has blank and repeated images",
            stacklevel=2,
        )
    return array
