"""The data set `writers`, which joins four collections to reach the size of Historical-WI: about 1,000 writers.

Half of each collection's writers are for testing, and all test pages form one gallery. A writer's name starts with
that of the collection, so sorting the writers by name groups them by source, as it does in Historical-WI.
"""

from dataclasses import replace

from PIL import Image

from wrlib.datasets.storage import DataMissing, data_root
from wrlib.io.files import atomic_write, cache_folder, content_hash
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import read_collection, split_by_writer
from wrlib.pages.scans import Page, read_scan, resize

TITLE = "writers (real pages of hands, iam, arabic and khatt)"
COLLECTION = "wrlib_collection"  # The key in `Page.columns` that holds the name of the page's collection.
# The forms of IAM and KHATT are shrunk, so that a patch holds about as much of a word as in the other sets.
SCALES = {"arabic": 1, "hands": 1, "iam": 0.5, "khatt": 0.5}
SOURCES = {
    "hands": "run `wrlib fetch hands`",
    "arabic": "get the ICFHR 2012 Arabic writer identification set from its organisers at Qatar University",
    "iam": "get the IAM Handwriting Database from the University of Bern",
    "khatt": "get the KHATT database from KFUPM",
}


def original_pages() -> tuple[list[Page], list[Page]]:
    """Return the training and the test pages, at the size at which they are stored."""
    folders = {
        name: data_root() / ("hands/binary" if name == "hands" else f"benchmark/{name}") for name in SCALES
    }
    if missing := [f"{folders[name]} ({SOURCES[name]})" for name in SCALES if not folders[name].is_dir()]:
        raise DataMissing(
            f"the data set writers lacks {'; '.join(missing)}. docs/data.md says how to lay them out under "
            "WRLIB_DATA. To run on `hands` alone, use `wrlib run aggregators --set data=hands`"
        )
    train: list[Page] = []
    test: list[Page] = []
    for name, folder in folders.items():
        if name == "hands":  # This collection is already split into training and test pages.
            halves = read_collection(folder / "train"), read_collection(folder / "test")
        else:
            halves = split_by_writer(read_collection(folder), 0.5)
        for joined, half in zip((train, test), halves, strict=True):
            joined += [_in_collection(page, name) for page in half]
    return train, test


def resized_pages() -> tuple[list[Page], list[Page]]:
    """Return the training and the test pages. A page that must be shrunk is replaced by a cached, smaller copy."""
    train, test = original_pages()
    return list(parallel_map(_resized, train)), list(parallel_map(_resized, test))


def _in_collection(page: Page, collection: str) -> Page:
    writer = page.writer and f"{collection}/{page.writer}"
    columns = {**page.columns, COLLECTION: collection}
    return replace(page, name=f"{collection}/{page.name}", writer=writer, columns=columns)


def _resized(page: Page) -> Page:
    if (scale := SCALES[page.columns[COLLECTION]]) == 1:
        return page
    copy = cache_folder() / "resized" / f"{content_hash(page.path)[:32]}-{page.frame}-{scale}.png"
    if not copy.exists():
        with atomic_write(copy) as temporary:
            Image.fromarray(resize(read_scan(page), scale)).save(temporary)
    return replace(page, path=copy, frame=0)
