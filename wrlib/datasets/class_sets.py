"""Load a classification data set by name or from a folder, split into training, validation and test images."""

import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wrlib.datasets.github_sets import CROP_LIST, read_list
from wrlib.datasets.official_sets import (
    CLAMM_COLUMNS,
    KMNIST_CLASSES,
    clamm_folders,
    clamm_label_file,
    read_kmnist,
)
from wrlib.datasets.storage import NamedSet, data_root, find_set
from wrlib.io.files import content_hash
from wrlib.pages.collections import list_pages, split_by_writer
from wrlib.pages.label_tables import read_labels
from wrlib.pages.labels import find_label_file, match_rows
from wrlib.pages.scans import Page, read_scan

HELD_OUT = 0.2  # the fraction of each class that is held out when a set has no validation or test split
SMALL_SIDE = 128  # in pixels; images up to this size are taken for characters, larger ones for pages
CLASS_COLUMNS = ("class", "label", "category", "script", "script type", "date", "century")
# The classes for dating the data set `hands`, keyed by their last century. Centuries with few hands share a class.
CENTURIES = {13: "13th or earlier", 14: "14th", 15: "15th", 17: "16th-17th", 19: "18th-19th", 20: "20th"}
# The list of each hand's family of script, model-labelled from one crop. For 26 hands the source also names the
# script, which the labelling model was not told. Model and source agree on 21 of these 26, including 10 of the 15
# medieval hands.
SCRIPT_LIST = Path(__file__).with_name("hands_scripts.csv")
FAMILIES = {  # the family of each script that a source names
    "Praegothica": "caroline",
    "Textualis": "textualis",
    "Semitextualis": "textualis",
    "Cursiva": "cursiva",
    "Hybrida": "cursiva",
    "Humanistica": "humanistic",
    "modern-cursive": "modern",
}

PageClasses = dict[Page, str]  # the name of each page's class


class LabelledImages(NamedTuple):
    images: Sequence[Page] | np.ndarray  # files, or grey images of shape (N, H, W)
    labels: np.ndarray  # indices into the list of class names

    @property
    def manuscripts(self) -> list[str]:
        """The name of each image's manuscript, which is stored as the page's `writer`, or "" if it is unknown."""
        return [image.writer if isinstance(image, Page) else "" for image in self.images]

    def take(self, chosen: np.ndarray) -> "LabelledImages":
        """Return the images at which the boolean mask `chosen` is true."""
        if isinstance(self.images, np.ndarray):
            return LabelledImages(self.images[chosen], self.labels[chosen])
        return LabelledImages(
            [self.images[index] for index in np.flatnonzero(chosen).tolist()], self.labels[chosen]
        )

    def divide(self, share: float, seed: int = 42) -> tuple["LabelledImages", "LabelledImages"]:
        """Draw the fraction `share` of each class, but at least one image. Return (the rest, those drawn).

        With the same seed, a smaller share is a subset of a larger one.
        """
        chosen, rng = np.zeros(len(self.labels), bool), np.random.default_rng(seed)
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            chosen[members[: max(1, round(share * len(members)))]] = True
        return self.take(~chosen), self.take(chosen)


Classes = tuple[list[str], dict[str, LabelledImages]]  # the class names, and the images of each split


@dataclass(frozen=True)
class ClassData:
    title: str
    classes: list[str]
    train: LabelledImages
    validation: LabelledImages
    test: LabelledImages

    @property
    def description(self) -> str:
        train, validation, test = (len(split.labels) for split in (self.train, self.validation, self.test))
        return (
            f"{self.title}: {train:,} training, {validation:,} validation and {test:,} test images "
            f"in {len(self.classes)} classes"
        )

    @property
    def has_small_images(self) -> bool:
        """Whether the images are characters or words rather than pages, judged by the first five."""
        first = [read_scan(i) if isinstance(i, Page) else i for i in self.train.images[:5]]
        return bool(np.median([max(image.shape) for image in first]) <= SMALL_SIDE)


def load_class_set(name: str) -> ClassData:
    """Load a named set or a folder. A validation or test split that it lacks is drawn from its training images."""
    found = find_set(name, _NAMED, _read_folder)
    classes, splits = found.read()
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
    return ClassData(found.title, classes, splits["train"], splits["validation"], splits["test"])


def manuscript_folds(data: ClassData, folds: int) -> list[ClassData]:
    """Pool the splits of `data`, and split them anew for each fold of a cross-validation over manuscripts.

    Each manuscript is tested in one fold, and lies in a single split of every fold. The folds do not depend on a
    run's seed. With `folds` 0, return `data` alone, with its own splits.
    """
    if folds == 0:
        return [data]
    splits = data.train, data.validation, data.test
    pooled = LabelledImages(
        [image for split in splits for image in split.images], np.concatenate([s.labels for s in splits])
    )
    manuscripts = np.array(pooled.manuscripts)
    sizes, class_of = Counter(pooled.manuscripts), dict(zip(pooled.manuscripts, pooled.labels, strict=True))
    if "" in sizes or not 2 <= folds <= len(sizes):
        raise ValueError(
            f"folds is {folds}, but must be 0, or from 2 to the number of manuscripts. The images of "
            f"{data.title} name {len(sizes.keys() - {''})} manuscripts, and {sizes['']} of them name none"
        )
    # Dealing the manuscripts out by class and size gives each fold a similar share of every class.
    rng = np.random.default_rng(0)
    order = sorted(rng.permutation(sorted(sizes)).tolist(), key=lambda name: (class_of[name], sizes[name]))
    parts = []
    for fold in range(folds):
        tested, held_out = order[fold::folds], []
        for label, name in enumerate(data.classes):
            others = [other for other in order if class_of[other] == label and other not in tested]
            if len(others) < 2:
                raise ValueError(
                    f"folds is {folds}, but the class {name!r} of {data.title} has too few manuscripts: "
                    "each fold needs one to train on and one to validate, beside those that it tests"
                )
            held_out += rng.permutation(others)[: max(1, round(HELD_OUT * len(others)))].tolist()
        test, validation = np.isin(manuscripts, tested), np.isin(manuscripts, held_out)
        train = pooled.take(~test & ~validation)
        parts.append(replace(data, train=train, validation=pooled.take(validation), test=pooled.take(test)))
    return parts


def class_set_fingerprint(name: str) -> str:
    """Hash the images and classes of each split. The hash becomes part of a study run's id."""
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
    return list("0123456789"), {
        "all": LabelledImages((digits.images * 255 / 16).astype(np.uint8), digits.target)
    }


def _read_kmnist(**official_splits: str) -> Classes:
    """Read KMNIST. `train="test"`, for example, fills our training split with the official test images."""
    splits = {
        ours: LabelledImages(*read_kmnist(data_root(), theirs)) for ours, theirs in official_splits.items()
    }
    return KMNIST_CLASSES, splits


def read_clamm(task: str) -> dict[str, PageClasses]:
    """Return the training and test pages of CLaMM, labelled by "script" or "date"."""
    return {
        split: _classes_from_file(folder, clamm_label_file(folder), CLAMM_COLUMNS[task])
        for split, folder in zip(("train", "test"), clamm_folders(data_root()), strict=True)
    }


def hands_by_century() -> dict[str, PageClasses]:
    """Return the dated grey crops of `hands` by split, labelled by century."""
    centuries = {row["hand"]: int(row["century"]) for row in read_list(CROP_LIST) if row["century"]}
    return _labelled_hands(
        {hand: CENTURIES[min(last for last in CENTURIES if last >= own)] for hand, own in centuries.items()}
    )


def hands_by_script() -> dict[str, PageClasses]:
    """Return the grey crops of `hands` by split, labelled by family of script.

    The family is model-labelled, unless the hand's source names its script. The one uncial hand is left out.
    """
    rows = read_list(SCRIPT_LIST)
    return _labelled_hands(
        {row["hand"]: FAMILIES.get(row["source_script"], row["model_labelled_family"]) for row in rows}
    )


def _labelled_hands(class_of: dict[str, str]) -> dict[str, PageClasses]:
    """Return the grey crops of those hands that have a class, by split. No hand is in two splits."""
    grey = data_root() / "hands" / "grey"
    if not grey.is_dir():
        raise FileNotFoundError(f"{grey} is missing: run `wrlib fetch hands`, or set WRLIB_DATA")
    splits: dict[str, PageClasses] = {"train": {}, "validation": {}, "test": {}}
    for row in read_list(CROP_LIST):
        if name := class_of.get(row["hand"]):
            page = Page(grey / row["split"] / f"{row['page']}.jpg", name=row["page"], writer=row["hand"])
            splits[row["split"]][page] = name
    for name in sorted(set(splits["train"].values())):
        pages = [page for page, own in splits["train"].items() if own == name]
        _, held_out = split_by_writer(pages, HELD_OUT)
        splits["validation"] |= {page: splits["train"].pop(page) for page in held_out}
    return splits


def _splits_in(folder: Path) -> dict[str, PageClasses]:
    """Read the splits from the subfolders `train`, `test` and `validation`, or else the whole folder as "all"."""
    subfolders = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    splits: dict[str, Path] = {
        name: subfolders[name] for name in ("train", "validation", "test") if name in subfolders
    }
    if splits and not {"train", "test"} <= splits.keys():
        raise ValueError(
            f"{folder}: has a subfolder {next(iter(splits))!r}, but needs both 'train' and 'test'"
        )
    if splits and (shared := find_label_file(folder)):
        labelled = _classes_from_file(folder, shared, CLASS_COLUMNS)
        return {n: {p: c for p, c in labelled.items() if p.path.is_relative_to(f)} for n, f in splits.items()}
    return {name: _classes_in(part) for name, part in (splits or {"all": folder}).items()}


def _classes_from_file(folder: Path, path: Path, columns: Sequence[str]) -> PageClasses:
    """Read the classes from a label file. Rows without an image and images without a class cause a warning."""
    pages, labels = list_pages(folder), read_labels(path, columns)
    rows = match_rows(pages, list(labels), path, folders=True)
    labelled = {page: _class_name(labels[row].value) for page, row in rows.items() if labels[row].value}
    for names, what in (
        (sorted(labels.keys() - set(rows.values())), "rows name no image"),
        ([page.name for page in pages if page not in labelled], "images have no label"),
    ):
        if names:
            listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            warnings.warn(f"{path}: {len(names)} {what} ({listed}); {len(labelled)} are used", stacklevel=2)
    return labelled


def _classes_in(folder: Path) -> PageClasses:
    """Read the classes from the folder's label file, or else from the names of its subfolders."""
    if path := find_label_file(folder):
        return _classes_from_file(folder, path, CLASS_COLUMNS)
    pages = list_pages(folder)
    if loose := [page for page in pages if "/" not in page.name]:
        raise ValueError(f"{loose[0]} has no class: put it in a class's subfolder, or add a labels.csv")
    return {page: _class_name(page.name.split("/")[0]) for page in pages}


def _class_name(label: str) -> str:
    """Normalise a label, so that "Humanistic_Cursive" and "humanistic cursive " are one class."""
    return re.sub(r"[\s_]+", " ", label).strip().casefold()


def _read_folder(folder: Path) -> Classes:
    return _numbered(_splits_in(folder))


def _numbered(splits: dict[str, PageClasses]) -> Classes:
    """Give each class the same number in all splits. Names that are numbers sort by value, so "2" precedes "10"."""
    names = {name for labelled in splits.values() for name in labelled.values()}
    classes = sorted(names, key=lambda name: name.zfill(20) if name.isdecimal() else name)
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, {
        split: LabelledImages(
            list(labelled), np.array([numbers[name] for name in labelled.values()], np.int64)
        )
        for split, labelled in splits.items()
    }


_NAMED: dict[str, NamedSet[Classes]] = {
    "digits": NamedSet("scikit-learn's digits", _read_digits),
    "kmnist": NamedSet("KMNIST", partial(_read_kmnist, train="train", test="test")),
    "kmnist-test": NamedSet(
        "KMNIST's official test set alone, split anew", partial(_read_kmnist, all="test")
    ),
    "clamm-script": NamedSet("CLaMM 2017 by script", lambda: _numbered(read_clamm("script"))),
    "clamm-date": NamedSet("CLaMM 2017 by date", lambda: _numbered(read_clamm("date"))),
    "hands-century": NamedSet("hands (real manuscripts) by century", lambda: _numbered(hands_by_century())),
    "hands-script": NamedSet(
        "hands (real manuscripts) by model-labelled family of script", lambda: _numbered(hands_by_script())
    ),
}
