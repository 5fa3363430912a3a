"""Build the `hands` benchmark: download each scan of the crop list at its pinned commit, and cut it."""

import csv
import os
import shutil
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from wrlib.data.download import download
from wrlib.data.files import atomic_write
from wrlib.data.scans import read_scan

CROP_LIST = Path(__file__).with_name("hands_pages.csv")
FRAGMENT_WIDTH, FRAGMENT_HEIGHT = 256, 96

Row = dict[str, str]


def fetch_hands(root: Path) -> Path:
    """Cut the crops that are missing. The folder is `hands.partial` until it has them all."""
    final = root / "hands"
    root.mkdir(parents=True, exist_ok=True)
    with CROP_LIST.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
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


def _url(row: Row) -> str:
    host = os.environ.get("WRLIB_GITHUB_URL", "https://github.com").rstrip("/")
    return f"{host}/{row['source_repo']}/raw/{row['commit']}/{quote(row['source_path'])}"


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
