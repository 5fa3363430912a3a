"""Record what was fetched into a folder, and recognise the same manuscript and pages in a later fetch.

Libraries insert leaves, correct labels, renumber canvases and change the tokens in their addresses. No single id
survives all of that, so several are compared.
"""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, StringConstraints

from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.manifests import Canvas, Manuscript

LONGEST_NAME = 60  # characters of a label that go into the name of a file or folder
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".webp", ".gif", ".bmp")
# Matches the access tokens in an address, which do not identify the image. A short "signature" is not matched,
# since it may be a shelfmark.
TOKEN = re.compile(
    r"[?&;]((\w*(token|session)\w*|jwt|auth|exp|expires|policy|x-(amz|goog)-[\w-]+)=[^&#/]*"
    r"|(sig|signature|hmac)=[^&#/]{24,})",
    re.I,
)

# Files are renamed according to the record, so a name in it must not lead out of the folder.
FileName = Annotated[str, StringConstraints(pattern=r"^((alto|page)/)?[\w.-]+\.\w+$")]


class Saved(BaseModel):
    """One image file. Older records lack the fields that have defaults."""

    source: str  # the `source` of its `Picture`
    address: str  # the address that gave the image
    long_side: int | None  # the size that was asked for
    canvas: str = ""  # the id of its canvas
    folio: str = ""  # `folio` and `link` are what wrlib last wrote into labels.csv
    link: str = ""


class Record(BaseModel):
    """The content of a manuscript's hidden record file. Older records have only `identity` and `pages`."""

    identity: str  # the manifest's id, a space, and the source of its first image
    address: str = ""  # where the manifest was read from
    shelfmark: str = ""
    length: int = 0  # the number of canvases in the manifest
    pages: dict[FileName, Saved] = {}
    renames: list[dict[FileName, FileName]] = []  # the rounds of renaming that have not been finished


def record_of(manuscript: Manuscript, address: str, long_side: int | None) -> Record:
    """Return the record that a folder would have if it held every page of the manuscript."""
    pages = {
        name: Saved(
            source=picture.source,
            address=picture.address(long_side or math.inf),
            long_side=long_side,
            canvas=canvas.id,
            folio=canvas.folio,
            link=canvas.link,
        )
        for name, canvas, picture in page_files(manuscript)
    }
    identity = f"{manuscript.id} {next(iter(pages.values())).source}"
    length = len(manuscript.canvases)
    return Record(
        identity=identity, address=address, shelfmark=manuscript.shelfmark, length=length, pages=pages
    )


def page_files(manuscript: Manuscript) -> Iterator[tuple[str, Canvas, Picture]]:
    """Yield each picture with its file name and its canvas. The names sort in the manifest's order."""
    digits = max(4, len(str(len(manuscript.canvases))))
    for canvas in manuscript.canvases:
        for part, picture in enumerate(canvas.pictures, 1):
            stem = safe_name(f"{canvas.number:0{digits}}", canvas.folio)
            if len(canvas.pictures) > 1:
                stem += f"_{part:0{len(str(len(canvas.pictures)))}}"
            suffix = os.path.splitext(urlsplit(picture.address()).path)[1].lower()
            yield stem + (suffix if suffix in SUFFIXES else ".jpg"), canvas, picture


def safe_name(number: str, label: str) -> str:
    """Join a number and the ASCII letters and digits of a label.

    The number avoids the names that Windows reserves, such as CON.
    """
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", label) if not unicodedata.combining(c))
    words = "-".join(re.findall("[A-Za-z0-9]+", unaccented))[:LONGEST_NAME].rstrip("-")
    return f"{number}_{words}" if words else number


class Traits:
    """The parts of a record by which a manuscript is recognised, without access tokens."""

    def __init__(self, record: Record) -> None:
        self.id, _, first_source = (TOKEN.sub("", part) for part in record.identity.partition(" "))
        self.address, self.shelfmark = TOKEN.sub("", record.address), record.shelfmark
        self.length = record.length
        self.canvases = {page.canvas for page in _pages(record)} - {""}
        self.sources = {page.source for page in _pages(record)} or {first_source}

    def likeness(self, held: "Traits") -> int:
        """Score how well these traits match `held`, those of an existing folder. 0 means a different manuscript.

        No trait is enough alone: libraries reuse ids and titles, different books share an image of a colour
        chart, and a user saves one manifest after another under the same file name.
        """
        same_id, same_title = self.id == held.id, self.shelfmark == held.shelfmark
        same_address = self.address == held.address and self.address.startswith(("http:", "https:"))
        if not (same_id or same_title or same_address):
            return 0
        points = same_id + same_title + same_address + (same_title and same_address)
        points += _mostly_within(held.canvases, self.canvases)
        points += 2 * _mostly_within(held.sources, self.sources)
        return points if points >= 3 else 0

    def may_have_moved_from(self, held: "Traits") -> bool:
        """Whether this could be the held manuscript at new addresses, and not a mere excerpt of it."""
        is_whole = 2 * self.length > held.length
        return self.shelfmark == held.shelfmark and is_whole and not self.sources & held.sources


class _Page(NamedTuple):
    """The parts of a file's name and of its entry in the record by which a page is recognised."""

    name: str
    number: str  # its place in the manifest, as the name spells it
    label: str  # the rest of the name, without the suffix
    canvas: str
    source: str  # without its access token
    exact_source: str


def match_pages(held: Record, current: Record) -> tuple[dict[str, str], set[str]]:
    """Find the pages of a folder in the current manifest, whose record lists every page under its current name.

    Return a map from old to current name for each page that is still in the manifest. Also return the current names
    of the pages for which the library has replaced the image.
    """
    old, new = _pages(held), _pages(current)
    was, now = _places_of_unique_labels(old), _places_of_unique_labels(new)
    unique_labels, numbers = was.keys() & now.keys(), {page.number for page in new}
    # Many libraries number their ids by position. When they insert a leaf, the labels move to other positions, but
    # the ids do not.
    labels_moved = held.length not in (0, current.length) and any(was[u] != now[u] for u in unique_labels)

    def identifies(trait: Callable[[_Page], str]) -> bool:
        """Whether this trait can identify pages: some old values survive, and they are not just positions."""
        places = {(page.number, trait(page)) for page in new}
        stayed = [(p.number, trait(p)) in places for p in old if p.number in numbers]
        if labels_moved and stayed and all(stayed):
            return False
        return bool(set(map(trait, old)) & set(map(trait, new)) - {""})

    # A new token in the path changes every source, but the ends of the sources may still show which pages moved.
    if not {page.source for page in old} & {page.source for page in new}:
        shortened = _with_short_sources(old), _with_short_sources(new)
        fewer, more = sorted(({page.source: page.number for page in pages} for pages in shortened), key=len)
        if fewer.keys() <= more.keys() and not fewer.items() <= more.items():
            old, new = shortened

    by_source, by_canvas = identifies(lambda page: page.source), identifies(lambda page: page.canvas)
    keys: list[Callable[[_Page], Hashable]] = []  # the most reliable first
    if by_source:
        keys += [lambda p: (p.canvas, p.source), lambda p: p.exact_source, lambda p: p.source]
    if by_canvas:
        keys += [lambda p: p.canvas and (p.canvas, p.label), lambda p: p.canvas]
    if not keys:
        keys += [lambda p: p.label in unique_labels and p.label]
        keys += [] if labels_moved else [lambda p: (p.number, p.label)]
    pairs: dict[_Page, _Page] = {}
    for key in keys:
        taken = set(pairs.values())
        candidates = _grouped((page for page in new if page not in taken), key)
        for value, pages in _grouped((page for page in old if page not in pairs), key).items():
            pairs.update(zip(pages, candidates[value], strict=False))
    # If every source has changed, that is a new token or a new server, and the images are taken to be the same.
    replaced = {after.name for before, after in pairs.items() if by_source and before.source != after.source}
    return {before.name: after.name for before, after in pairs.items()}, replaced


def _pages(record: Record) -> list[_Page]:
    pages = []
    for name, saved in sorted(record.pages.items()):
        number, _, label = os.path.splitext(name)[0].partition("_")
        canvas, source = TOKEN.sub("", saved.canvas), TOKEN.sub("", saved.source)
        pages.append(_Page(name, number, label, canvas, source, saved.source))
    return pages


def _with_short_sources(pages: list[_Page]) -> list[_Page]:
    """Return the pages without the host and the folders with which all their sources start."""
    start = len(os.path.commonprefix([page.source.split("/")[:-1] for page in pages]))  # noqa: RUF071
    return [page._replace(source=page.source.split("/", start)[-1]) for page in pages]


def _grouped(pages: Iterable[_Page], key: Callable[[_Page], Hashable]) -> defaultdict[Hashable, list[_Page]]:
    """Group pages by a key, and leave out those whose key is empty."""
    groups = defaultdict(list)
    for page in pages:
        if value := key(page):
            groups[value].append(page)
    return groups


def _places_of_unique_labels(pages: list[_Page]) -> dict[Hashable, str]:
    groups = _grouped(pages, lambda page: page.label)
    return {label: group[0].number for label, group in groups.items() if len(group) == 1}


def _mostly_within(part: set[str], whole: set[str]) -> bool:
    return 2 * len(part & whole) > len(part)
