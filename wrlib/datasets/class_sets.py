"""Classification data sets by name or path, split into training, validation and test images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wrlib.datasets import kmnist
from wrlib.datasets.clamm import read_clamm
from wrlib.datasets.class_folders import Labelled, read_class_folder
from wrlib.datasets.hands import hands_by_century
from wrlib.datasets.named_sets import Source, find_source
from wrlib.datasets.synthetic.tasks import script_folder, tasks_fingerprint
from wrlib.io.download import data_root
from wrlib.io.files import content_hash
from wrlib.pages.scans import Page, read_scan

HELD_OUT = 0.2  # the share of each class that becomes a validation or test split, where there is none
SMALL_SIDE = 128  # pixels: up to here an image is a character or a word, and beyond it a page


class Split(NamedTuple):
    images: Sequence[Page] | np.ndarray  # files, or grey (N, H, W)
    labels: np.ndarray

    def take(self, chosen: np.ndarray) -> "Split":
        if isinstance(self.images, np.ndarray):
            return Split(self.images[chosen], self.labels[chosen])
        return Split([self.images[index] for index in np.flatnonzero(chosen).tolist()], self.labels[chosen])

    def divide(self, share: float, seed: int = 42) -> tuple["Split", "Split"]:
        """(rest, `share` of each class). A smaller share lies within a larger one, and empties no class."""
        chosen, rng = np.zeros(len(self.labels), bool), np.random.default_rng(seed)
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            chosen[members[: max(1, round(share * len(members)))]] = True
        return self.take(~chosen), self.take(chosen)


Classes = tuple[list[str], dict[str, Split]]  # the names of the classes, and the images by split


@dataclass(frozen=True)
class ClassData:
    title: str
    classes: list[str]
    train: Split
    validation: Split
    test: Split

    @property
    def description(self) -> str:
        train, validation, test = (len(split.labels) for split in (self.train, self.validation, self.test))
        return (
            f"{self.title}: {train:,} training, {validation:,} validation and {test:,} test images "
            f"in {len(self.classes)} classes"
        )

    @property
    def has_small_images(self) -> bool:
        first = [read_scan(i) if isinstance(i, Page) else i for i in self.train.images[:5]]
        return bool(np.median([max(image.shape) for image in first]) <= SMALL_SIDE)


def load_class_set(name: str) -> ClassData:
    source = find_source(name, _NAMED, _read_folder)
    classes, splits = source.read()
    if len(classes) < 2:
        raise ValueError(f"{name}: classification needs two classes, and there is only {classes}")
    if "all" in splits:
        splits["train"], splits["test"] = splits["all"].divide(HELD_OUT)
    if "validation" not in splits:
        splits["train"], splits["validation"] = splits["train"].divide(HELD_OUT)
    if unseen := sorted(set(range(len(classes))) - set(splits["train"].labels.tolist())):
        raise ValueError(
            f"{name}: no image of the class {classes[unseen[0]]!r} is left to train on. "
            "Each class needs one to train on, one to validate and one to test"
        )
    return ClassData(source.title, classes, splits["train"], splits["validation"], splits["test"])


def class_set_fingerprint(name: str) -> str:
    if recipe := find_source(name, _NAMED, _read_folder).recipe:
        return recipe
    data, digest = load_class_set(name), hashlib.sha256()
    for images, labels in (data.train, data.validation, data.test):
        in_memory = isinstance(images, np.ndarray)
        digest.update(
            np.array(images if in_memory else [content_hash(page.path) for page in images]).tobytes()
        )
        digest.update(ascii([data.classes[label] for label in labels]).encode())
    return digest.hexdigest()


def _read_digits() -> Classes:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return list("0123456789"), {"all": Split((digits.images * 255 / 16).astype(np.uint8), digits.target)}


def _read_kmnist(**official_parts: str) -> Classes:
    splits = {split: Split(*kmnist.read_kmnist(data_root(), part)) for split, part in official_parts.items()}
    return kmnist.CLASSES, splits


def _read_clamm(task: str) -> Classes:
    train, test = read_clamm(data_root(), task)
    return _numbered({"train": train, "test": test})


def _read_folder(folder: Path) -> Classes:
    return _numbered(read_class_folder(folder))


def _numbered(splits: dict[str, Labelled]) -> Classes:
    """One order of classes for all splits, with numbers in the order of their values."""
    names = {name for labelled in splits.values() for name in labelled.values()}
    classes = sorted(names, key=lambda name: name.zfill(20) if name.isdecimal() else name)
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, {
        split: Split(list(labelled), np.array([numbers[name] for name in labelled.values()], np.int64))
        for split, labelled in splits.items()
    }


_NAMED: dict[str, Source[Classes]] = {
    "digits": Source("scikit-learn's digits", _read_digits),
    "kmnist": Source("KMNIST", partial(_read_kmnist, train="train", test="test")),
    "kmnist-test": Source("KMNIST's official test set alone, split anew", partial(_read_kmnist, all="test")),
    "clamm-script": Source("CLaMM 2017 by script", partial(_read_clamm, "script")),
    "clamm-date": Source("CLaMM 2017 by date", partial(_read_clamm, "date")),
    "hands-century": Source(
        "hands (real manuscripts) by century", lambda: _numbered(hands_by_century(data_root()))
    ),
    "synthetic-scripts": Source(
        "synthetic scripts", lambda: _read_folder(script_folder()), tasks_fingerprint("synthetic-scripts")
    ),
}
CLASS_SETS = tuple(_NAMED)
