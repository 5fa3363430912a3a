"""Writer data sets by name or path, split into training, validation and test writers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wrlib.datasets.historical_wi import PARTS, historical_wi_folders
from wrlib.datasets.named_sets import Source, find_source
from wrlib.datasets.synthetic.scans import SCANS_RECIPE, synthetic_scans_folder
from wrlib.datasets.synthetic.sets import SYNTHETIC_SETS, synthetic_fingerprint, synthetic_folder
from wrlib.io.download import DataMissing, data_root, find_folder
from wrlib.io.files import content_hash
from wrlib.pages.collections import find_label_file, read_collection, split_by_writer, writers_of
from wrlib.pages.layout_files import with_layout_file
from wrlib.pages.scans import Page

HANDS = {  # name -> score prefix -> folder; the first is the one to train on
    "hands": {"": "binary", "fragments_": "fragments"},
    "hands-fragments": {"": "fragments"},
    "hands-grey": {"": "grey"},
}
HISTORICAL_WI = {"historical-wi": False, "historical-wi-colour": True}
WRITER_SETS = (*SYNTHETIC_SETS, *HANDS, *HISTORICAL_WI, "whole-scans", "synthetic-scans")
TEST_SHARE = 0.5  # of the writers, in a folder without `train` and `test`

Splits = dict[str, tuple[list[Page], list[Page]]]  # score prefix -> (training pages, test pages)


@dataclass(frozen=True)
class WriterData:
    description: str
    train: list[Page]
    validation: dict[str, list[Page]]  # by the prefix of their scores: "val_", "val_fragments_"
    tests: dict[str, list[Page]]  # likewise: "", "fragments_"


def load_writer_set(
    name: str, validation_share: float = 0.2, fold: int = 0, keep_unreadable: bool = False
) -> WriterData:
    """`validation_share` of the training writers are held out; each `fold` holds out others.

    With `keep_unreadable`, a broken file in a user's folder is a page that fails only when it is read.
    """
    source = _source(name, keep_unreadable)
    title, splits = source.title, source.read()
    if name in HISTORICAL_WI and [*map(len, splits[""])] != [
        part.pages for part in PARTS[HISTORICAL_WI[name]]
    ]:
        title += " (not the official number of pages)"
    train, held_out = split_by_writer(splits[""][0], validation_share, fold)
    if validation_share and not _has_queries(held_out):
        raise ValueError(
            f"{name}: validation needs four training writers with two or more pages, so eight in a folder "
            "without `train` and `test`. The dense retriever can do without: set labels to false"
        )
    writers = set(writers_of(held_out))
    validation = {
        f"val_{prefix}": [page for page in pages if page.writer in writers]
        for prefix, (pages, _) in splits.items()
        if writers
    }
    tests = {prefix: pages for prefix, (_, pages) in splits.items()}
    parts = {"training": train, "validation": held_out, "test": tests[""]}
    counts = [f"{len(p)} {part} pages by {len(set(writers_of(p)))} writers" for part, p in parts.items() if p]
    return WriterData(f"{title}: {', '.join(counts)}", train, validation, tests)


def writer_set_fingerprint(name: str) -> str:
    """A hash of the pages that the set uses and of their writers, wherever they lie."""
    source = _source(name)
    return source.recipe or collections_fingerprint(
        [pages for pair in source.read().values() for pages in pair]
    )


def first_writers(pages: Sequence[Page], count: int) -> list[Page]:
    """The pages of `count` writers (0 for all), so chosen that a smaller set lies within every larger one."""
    order = sorted(set(writers_of(pages)), key=lambda writer: hashlib.sha256(ascii(writer).encode()).digest())
    chosen = set(order[: count or None])
    return [page for page in pages if page.writer in chosen]


def unlabelled_pages(name: str, beside: WriterData, taken: Sequence[Page]) -> list[Page]:
    """A named set's training pages or all of a folder's, less any that is `taken` or held out in `beside`."""
    if not name:
        return []
    used = [*taken, *(page for pages in (beside.validation | beside.tests).values() for page in pages)]
    known = {content_hash(page.path) for page in used}
    pages = [page for page in page_set(name) if content_hash(page.path) not in known]
    if not pages:
        raise ValueError(f"unlabelled = {name!r} adds no page that is not already in use or held out")
    return pages


def page_set_fingerprint(name: str) -> str:
    return (
        writer_set_fingerprint(name)
        if name in WRITER_SETS
        else collections_fingerprint([page_set(name, keep_unreadable=True)])
    )


def page_set(name: str, keep_unreadable: bool = False) -> list[Page]:
    """Pages that need no writers: a named set's training pages, or all of a folder's."""
    if name in WRITER_SETS:
        return load_writer_set(name).train
    return read_collection(
        find_folder(name, WRITER_SETS), writers_required=False, keep_unreadable=keep_unreadable
    )


def collections_fingerprint(collections: Sequence[Sequence[Page]]) -> str:
    """A hash of the pages' names, writers, scans and layout files."""
    paths = {page.path for pages in collections for page in pages}
    hashes = {path: "".join(map(content_hash, with_layout_file(path))) for path in paths}
    content = [[(page.name, page.writer, hashes[page.path]) for page in pages] for pages in collections]
    return hashlib.sha256(ascii(content).encode()).hexdigest()


def _source(name: str, keep_unreadable: bool = False) -> Source[Splits]:
    named = {
        n: Source("synthetic handwriting", partial(_read_synthetic, n), synthetic_fingerprint(n))
        for n in SYNTHETIC_SETS
    }
    named |= {n: Source(f"{n} (real manuscripts)", partial(_read_hands, HANDS[n])) for n in HANDS}
    named |= {n: Source(n, partial(_read_historical_wi, HISTORICAL_WI[n])) for n in HISTORICAL_WI}
    named["whole-scans"] = Source("whole-scans (real manuscripts)", _read_whole_scans)
    named["synthetic-scans"] = Source(
        "synthetic scans", lambda: {"": _read_own(synthetic_scans_folder())}, SCANS_RECIPE
    )
    return find_source(name, named, lambda folder: {"": _read_own(folder, keep_unreadable)})


def _read_synthetic(name: str) -> Splits:
    return {"": _read_own(synthetic_folder(name))}


def _read_hands(subfolders: dict[str, str]) -> Splits:
    folders = {prefix: data_root() / "hands" / folder for prefix, folder in subfolders.items()}
    for folder in folders.values():
        if not folder.is_dir():
            raise DataMissing(f"{folder} is missing: run `wrlib fetch hands`, or set WRLIB_DATA")
    return {prefix: _read_own(folder) for prefix, folder in folders.items()}


def _read_whole_scans() -> Splits:
    if not (folder := data_root() / "whole-scans").is_dir():
        raise DataMissing(f"{folder} is missing: run `wrlib fetch whole-scans`, or set WRLIB_DATA")
    return {"": _read_own(folder)}


def _read_historical_wi(colour: bool) -> Splits:
    # Its two parts number their writers separately, so an id in both is not a shared writer.
    train, test = map(read_collection, historical_wi_folders(data_root(), colour))
    return {"": (train, test)}


def _read_own(folder: Path, keep_unreadable: bool = False) -> tuple[list[Page], list[Page]]:
    subfolders = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    present = sorted(subfolders.keys() & {"train", "test"})
    if len(present) == 1:
        raise ValueError(f"{folder}: has a subfolder {present[0]!r}, but needs both 'train' and 'test'")
    if present:
        train, test = (
            read_collection(
                part, find_label_file(part) or find_label_file(folder), keep_unreadable=keep_unreadable
            )
            for part in (subfolders["train"], subfolders["test"])
        )
    else:
        train, test = split_by_writer(read_collection(folder, keep_unreadable=keep_unreadable), TEST_SHARE)
    if shared := sorted(set(writers_of(train)) & set(writers_of(test))):
        listed = ", ".join(shared[:10]) + (f" and {len(shared) - 10} more" if len(shared) > 10 else "")
        raise ValueError(
            f"{folder}: these writers are in both train and test, which inflates scores: {listed}"
        )
    if not _has_queries(test):
        raise ValueError(
            f"{folder}: scoring needs two test writers, one of them with a second page. The writer is the "
            "label file's, else the subfolder's name, else the file name up to its first '-'"
        )
    return train, test


def _has_queries(pages: list[Page]) -> bool:
    return 1 < len(set(writers_of(pages))) < len(pages)
