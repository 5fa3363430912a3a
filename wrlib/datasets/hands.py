"""Build the `hands` benchmark: download each scan of the crop list at its pinned commit, and cut it."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from wrlib.datasets.github import file_url
from wrlib.io.download import download
from wrlib.io.files import atomic_write
from wrlib.pages.collections import split_by_writer
from wrlib.pages.scans import Page, read_scan

CROP_LIST = Path(__file__).with_name("hands_pages.csv")
FRAGMENT_WIDTH, FRAGMENT_HEIGHT = 256, 96
# The last century of each class. Centuries with few hands are merged.
CENTURIES = {13: "13th or earlier", 14: "14th", 15: "15th", 17: "16th-17th", 19: "18th-19th", 20: "20th"}

Row = dict[str, str]


def fetch_hands(root: Path) -> Path:
    """Cut the crops that are missing. The folder is `hands.partial` until it has them all."""
    final = root / "hands"
    root.mkdir(parents=True, exist_ok=True)
    rows = _crop_list()
    if all(_is_cut(row, final) for row in rows):
        return final
    with FileLock(root / ".hands.lock"):
        folder = final if final.is_dir() else root / "hands.partial"
        missing, gone = [row for row in rows if not _is_cut(row, folder)], []
        for row in tqdm(missing, desc="hands", unit="scan", disable=None):
            try:
                scan = download(_url(row), folder / ".scans" / row["page"], progress=False)
            except FileNotFoundError as error:
                gone.append(error)
                continue
            try:
                _cut(row, read_scan(scan), folder)
            except ValueError as error:
                raise ValueError(f"{_url(row)} is not the scan that was expected: {error}") from error
            finally:
                scan.unlink()
        if gone:
            raise FileNotFoundError(
                f"{len(gone)} of {len(rows)} scans were not found; the crops of the others are in {folder}. "
                f"The first: {gone[0]}"
            )
        shutil.copyfile(CROP_LIST, folder / "pages.csv")
        shutil.rmtree(folder / ".scans", ignore_errors=True)
        return folder.rename(final)


def hands_by_century(root: Path) -> dict[str, dict[Page, str]]:
    """The dated grey crops of each split, with their classes. No hand is in two splits."""
    grey = root / "hands" / "grey"
    if not grey.is_dir():
        raise FileNotFoundError(f"{grey} is missing: run `wrlib fetch hands`, or set WRLIB_DATA")
    splits: dict[str, dict[Page, str]] = {"train": {}, "validation": {}, "test": {}}
    for row in _crop_list():
        if row["century"]:
            page = Page(grey / row["split"] / f"{row['page']}.jpg", name=row["page"], writer=row["hand"])
            splits[row["split"]][page] = next(
                n for last, n in CENTURIES.items() if int(row["century"]) <= last
            )
    for name in CENTURIES.values():
        _, held_out = split_by_writer([page for page, own in splits["train"].items() if own == name], 0.2)
        splits["validation"] |= {page: splits["train"].pop(page) for page in held_out}
    return splits


def _crop_list() -> list[Row]:
    with CROP_LIST.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _url(row: Row) -> str:
    return file_url(row["source_repo"], row["commit"], row["source_path"])


def _paths(row: Row, folder: Path) -> list[Path]:
    kinds = {"grey": "jpg", "binary": "png", "fragments": "png"}
    return [folder / kind / row["split"] / f"{row['page']}.{suffix}" for kind, suffix in kinds.items()]


def _is_cut(row: Row, folder: Path) -> bool:
    return all(path.is_file() for path in _paths(row, folder))


def _cut(row: Row, scan: np.ndarray, folder: Path) -> None:
    x, y, width, height = (int(row[column]) for column in "xywh")
    scale = float(row["scale"])
    box = scan[y : y + height, x : x + width]
    if box.shape != (height, width):
        raise ValueError(f"the box of crop {row['page']} leaves its {scan.shape[1]} × {scan.shape[0]} pixels")
    size = round(width * scale), round(height * scale)
    crop = cv2.resize(box, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    left, top = (size[0] - FRAGMENT_WIDTH) // 2, (size[1] - FRAGMENT_HEIGHT) // 2
    fragment = crop[top : top + FRAGMENT_HEIGHT, left : left + FRAGMENT_WIDTH]
    for path, pixels in zip(_paths(row, folder), (crop, _paper(crop), _paper(fragment)), strict=True):
        with atomic_write(path) as temporary:
            Image.fromarray(pixels).save(temporary, quality=75)


def _paper(grey: np.ndarray) -> np.ndarray:
    """Otsu's threshold alone defines the benchmark, whatever `find_ink` makes of a crop."""
    return cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1] > 0
