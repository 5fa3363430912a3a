"""Images with a class each, from subfolders or from a label file."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from wrlib.pages.collections import list_pages
from wrlib.pages.label_tables import read_labels
from wrlib.pages.labels import find_label_file, match_rows
from wrlib.pages.scans import Page

CLASS_COLUMNS = ("class", "label", "category", "script", "script type", "date", "century")

Labelled = dict[Page, str]


def read_class_folder(folder: Path) -> dict[str, Labelled]:
    """By split, if there are subfolders `train`, `test` and perhaps `validation`; else everything as "all"."""
    subfolders = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    splits: dict[str, Path] = {
        name: subfolders[name] for name in ("train", "validation", "test") if name in subfolders
    }
    if splits and not {"train", "test"} <= splits.keys():
        raise ValueError(
            f"{folder}: has a subfolder {next(iter(splits))!r}, but needs both 'train' and 'test'"
        )
    if splits and (shared := find_label_file(folder)):
        labelled = labelled_by_file(folder, shared, CLASS_COLUMNS)
        return {n: {p: c for p, c in labelled.items() if p.path.is_relative_to(f)} for n, f in splits.items()}
    return {name: _labelled(part) for name, part in (splits or {"all": folder}).items()}


def labelled_by_file(folder: Path, path: Path, columns: Sequence[str]) -> Labelled:
    """A row without an image, and an image without a label, are named and left out."""
    pages, labels = list_pages(folder), read_labels(path, columns)
    rows = match_rows(pages, list(labels), path)
    labelled = {page: _class_name(labels[row].value) for page, row in rows.items() if labels[row].value}
    for names, what in (
        (sorted(labels.keys() - set(rows.values())), "rows name no image"),
        ([page.name for page in pages if page not in labelled], "images have no label"),
    ):
        if names:
            listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            warnings.warn(f"{path}: {len(names)} {what} ({listed}); {len(labelled)} are used", stacklevel=2)
    return labelled


def _labelled(folder: Path) -> Labelled:
    if path := find_label_file(folder):
        return labelled_by_file(folder, path, CLASS_COLUMNS)
    pages = list_pages(folder)
    if loose := [page for page in pages if "/" not in page.name]:
        raise ValueError(f"{loose[0]} has no class: put it in a class's subfolder, or add a labels.csv")
    return {page: _class_name(page.name.split("/")[0]) for page in pages}


def _class_name(label: str) -> str:
    """`Humanistic_Cursive` and `humanistic cursive ` are one class."""
    return re.sub(r"[\s_]+", " ", label).strip().casefold()
