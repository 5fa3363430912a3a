"""Load pages with pixel labels for layout segmentation, by name or from a folder.

A folder is arranged like a manuscript of DIVA-HisDB, with `img/<split>` beside `pixel-level-gt/<split>`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wrlib.datasets.hisdb import KINDS, MANUSCRIPTS, hisdb_folder
from wrlib.datasets.storage import NamedSet, data_root, find_set
from wrlib.datasets.synthetic.sets import layout_folder, synthetic_fingerprint
from wrlib.io.files import folders_hash
from wrlib.pages.collections import list_pages
from wrlib.pages.label_images import classes_from_labels, read_label_image
from wrlib.pages.scans import read_scan, resize

HISDB = {f"hisdb-{manuscript.lower()}": manuscript for manuscript in MANUSCRIPTS}


class LabelledPage(NamedTuple):
    image: Path
    labels: Path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the page and its label image, both in RGB."""
        picture, labels = read_scan(self.image, colour=True), read_label_image(self.labels)
        if picture.shape != labels.shape:
            raise ValueError(
                f"{self.labels} has the shape {labels.shape}, but {self.image} has {picture.shape}"
            )
        return picture, labels


@dataclass(frozen=True)
class LayoutData:
    description: str
    train: list[LabelledPage]
    validation: list[LabelledPage]
    test: list[LabelledPage]


def load_layout_set(name: str, test_split: str = "public-test") -> LayoutData:
    found = _find(name)
    title, folder = found.title, found.read()
    train, validation, test = (_pairs(folder, split) for split in ("training", "validation", test_split))
    counts = f"{len(train)} training, {len(validation)} validation and {len(test)} {test_split} pages"
    return LayoutData(f"{title}: {counts}", train, validation, test)


def layout_set_fingerprint(name: str) -> str:
    """Hash the pages and their label images. The hash becomes part of a study run's id."""
    found = _find(name)
    return found.fingerprint or folders_hash(*(found.read() / kind for kind in KINDS))


def training_sheets(
    pages: Sequence[LabelledPage], scale: float, boundary_as_background: bool, share: float = 1.0
) -> list[np.ndarray]:
    """Return each page resized by `scale`, as a uint8 (H, W, 4) array whose fourth channel holds the classes.

    Only the fraction `share` of the pages is used. Where that is not a whole number of pages, the last page is cut
    down to a horizontal band across its middle.
    """
    sheets, wanted = [], round(share * len(pages), 6)
    for number, page in enumerate(pages[: math.ceil(wanted)]):
        picture, labels = page.read()
        picture, classes = resize(picture, scale), classes_from_labels(labels, boundary_as_background)
        classes = cv2.resize(classes, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        rows = math.ceil(min(1, wanted - number) * len(picture))
        sheets.append(np.dstack([picture, classes])[(len(picture) - rows) // 2 :][:rows])
    return sheets


def _find(name: str) -> NamedSet[Path]:
    named = {n: NamedSet(f"DIVA-HisDB {m}", partial(hisdb_folder, data_root(), m)) for n, m in HISDB.items()}
    named["synthetic-layout"] = NamedSet(
        "synthetic pages", layout_folder, synthetic_fingerprint("synthetic-layout")
    )
    return find_set(name.lower() if name.lower() in HISDB else name, named, Path)


def _pairs(folder: Path, split: str) -> list[LabelledPage]:
    """Pair each image of a split with the label image of the same name, which may end in "_gt"."""
    images, labels = (
        {page.path.stem.removesuffix("_gt"): page.path for page in list_pages(folder / kind / split)}
        for kind in KINDS
    )
    for stem in sorted(images.keys() ^ labels.keys()):
        lacking = KINDS[stem in images]
        raise ValueError(
            f"{(images | labels)[stem]} has no partner of the same name in {folder / lacking / split}"
        )
    return [LabelledPage(images[stem], labels[stem]) for stem in images]
