"""The collections on which retrievers are benchmarked, each with the protocols under which it is scored."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from wrlib.datasets.github import download_file
from wrlib.datasets.hands import CROP_LIST
from wrlib.datasets.synthetic.sets import SYNTHETIC_SETS
from wrlib.datasets.writer_sets import (
    HANDS,
    collections_fingerprint,
    load_writer_set,
    writer_set_fingerprint,
)
from wrlib.io.download import DataMissing, data_root, find_folder
from wrlib.io.files import atomic_write
from wrlib.pages.collections import read_collection, writers_of
from wrlib.pages.scans import Page, read_scan

SOURCES = Path(__file__).with_name("benchmark_sources")
# Of the sets that can be fetched:
LONGEST_SIDES = {"voynich": 1536, "eutyches": 1700, "eutyches-mixed": 1700, "autographs": 1500}
WHOLE_PAGE_SETS = ("arabic", "iam", *LONGEST_SIDES)
STRICT_LABELS = "labels-strict.csv"  # of `autographs`: a writer's whole series of papers is one document
WILLS = "HTR-United/CREMMA-AN-TestamentsDePoilus"


class Protocol(NamedTuple):
    gallery: list[Page]
    queries: list[Page]  # none: each page of the gallery queries the others


@dataclass(frozen=True)
class BenchmarkSet:
    description: str
    pages: list[Page]
    protocols: dict[str, Protocol]  # by the prefix of their scores; "" is the whole set

    @property
    def has_documents(self) -> bool:
        return any(name.casefold() == "document" for name in self.pages[0].columns)


def load_benchmark_set(name: str) -> BenchmarkSet:
    """One of `WHOLE_PAGE_SETS`, the test split of `hands` or of a synthetic set, or a folder of pages."""
    pages = _read(name)
    protocols = {"": Protocol(pages, [])}
    if name == "arabic":
        training = [page for page in pages if "-train" in page.name]
        protocols["official_"] = Protocol(training, [page for page in pages if "-test" in page.name])
    if name == "hands":
        with CROP_LIST.open(encoding="utf-8", newline="") as file:
            wills = {row["hand"] for row in csv.DictReader(file) if row["source_repo"] == WILLS}
        protocols["wills_"] = Protocol([page for page in pages if page.writer in wills], [])
    title = f"{name} (synthetic)" if name in SYNTHETIC_SETS else Path(name).name
    description = f"{title}: {len(pages)} pages by {len(set(writers_of(pages)))} writers"
    return BenchmarkSet(description, pages, {prefix: p for prefix, p in protocols.items() if p.gallery})


def benchmark_set_fingerprint(name: str) -> str:
    """A named set that is missing has one too, so that a study can skip its runs and do the others."""
    if name in SYNTHETIC_SETS:
        return writer_set_fingerprint(name)
    try:
        pages = _read(name)
    except DataMissing:
        return f"{name} is missing"
    columns = ascii([sorted(page.columns.items()) for page in pages])
    return hashlib.sha256((collections_fingerprint([pages]) + columns).encode()).hexdigest()


def fetch_benchmark_set(name: str, root: Path) -> Path:
    """Download and shrink the pages that are missing. The label file is written last."""
    folder = root / "benchmark" / name
    with (SOURCES / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in tqdm([row for row in rows if not (folder / row["file"]).exists()], name, disable=None):
        scan = download_file(row["repo"], row["commit"], row["path"], folder / f".{row['file']}")
        try:
            picture = Image.fromarray(read_scan(scan, colour=True))
        finally:
            scan.unlink()
        picture.thumbnail((LONGEST_SIDES[name],) * 2, Image.Resampling.LANCZOS)
        with atomic_write(folder / row["file"]) as temporary:
            picture.save(temporary, quality=90)
    for labels, column in ((STRICT_LABELS, "strict_document"), ("labels.csv", "document")):
        if column in rows[0]:
            with atomic_write(folder / labels) as path, path.open("w", encoding="utf-8", newline="") as file:
                lines = [(row["file"], row["writer"], row[column]) for row in rows]
                csv.writer(file).writerows([("file", "writer", "document"), *lines])
    return folder


def _read(name: str) -> list[Page]:
    if name in HANDS or name in SYNTHETIC_SETS:
        return load_writer_set(name, validation_share=0).tests[""]
    if name not in WHOLE_PAGE_SETS:
        folder = find_folder(name, [*WHOLE_PAGE_SETS, *HANDS, *SYNTHETIC_SETS])
        return read_collection(folder, keep_unreadable=True)
    labels = data_root() / "benchmark" / name / (STRICT_LABELS if name == "autographs" else "labels.csv")
    if not labels.is_file():
        advice = (
            f"run `wrlib fetch {name}`" if name in LONGEST_SIDES else "docs/datasets.md says where to get it"
        )
        raise DataMissing(f"the set {name} is not in the folder of data sets: {advice}, or set WRLIB_DATA")
    # Only the list of sources has the lines at which the hand changes.
    listed = SOURCES / f"{name}.csv" if name == "eutyches-mixed" else labels
    return read_collection(labels.parent, listed, keep_unreadable=True)
