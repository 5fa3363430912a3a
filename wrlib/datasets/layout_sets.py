"""Pages with pixel labels, by name or path: `img/<split>` beside `pixel-level-gt/<split>`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wrlib.datasets.hisdb import KINDS, MANUSCRIPTS, hisdb_folder
from wrlib.datasets.named_sets import Source, find_source
from wrlib.datasets.synthetic.tasks import layout_folder, tasks_fingerprint
from wrlib.io.download import data_root
from wrlib.io.files import folders_hash
from wrlib.pages.collections import list_pages
from wrlib.pages.label_images import classes_from_labels, read_label_image
from wrlib.pages.scans import read_scan, resize

HISDB = {f"hisdb-{manuscript.lower()}": manuscript for manuscript in MANUSCRIPTS}
LAYOUT_SETS = (*HISDB, "synthetic-layout")


class LabelledPage(NamedTuple):
    image: Path
    labels: Path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The page and its label image, both RGB."""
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
    source = _source(name)
    title, folder = source.title, source.read()
    train, validation, test = (_pairs(folder, split) for split in ("training", "validation", test_split))
    counts = f"{len(train)} training, {len(validation)} validation and {len(test)} {test_split} pages"
    return LayoutData(f"{title}: {counts}", train, validation, test)


def layout_set_fingerprint(name: str) -> str:
    source = _source(name)
    return source.recipe or folders_hash(*(source.read() / kind for kind in KINDS))


def training_sheets(
    pages: Sequence[LabelledPage], scale: float, boundary_as_background: bool, share: float = 1.0
) -> list[np.ndarray]:
    """uint8 (H, W, 4): each page at `scale`, with its classes as a fourth channel.

    `share` of the pages are used. Of the last of them, that may be a band across its middle.
    """
    sheets, wanted = [], round(share * len(pages), 6)
    for number, page in enumerate(pages[: math.ceil(wanted)]):
        picture, labels = page.read()
        picture, classes = resize(picture, scale), classes_from_labels(labels, boundary_as_background)
        classes = cv2.resize(classes, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        rows = math.ceil(min(1, wanted - number) * len(picture))
        sheets.append(np.dstack([picture, classes])[(len(picture) - rows) // 2 :][:rows])
    return sheets


def _source(name: str) -> Source[Path]:
    named = {n: Source(f"DIVA-HisDB {m}", partial(hisdb_folder, data_root(), m)) for n, m in HISDB.items()}
    named["synthetic-layout"] = Source(
        "synthetic pages", layout_folder, tasks_fingerprint("synthetic-layout")
    )
    return find_source(name.lower() if name.lower() in HISDB else name, named, Path)


def _pairs(folder: Path, split: str) -> list[LabelledPage]:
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
