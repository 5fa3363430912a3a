"""The record of what was fetched into a folder, and how its manuscript and pages are recognised later.

Libraries insert leaves, correct labels, renumber canvases and change the tokens in their addresses. No single id
survives all of that, so several are compared.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Annotated, NamedTuple

from pydantic import BaseModel, StringConstraints

# The parameters of an address that grant access, and do not say what is addressed. A short value of "signature"
# may be a shelfmark.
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
    folio: str = ""  # this and the link are what wrlib last wrote into labels.csv
    link: str = ""


class Record(BaseModel):
    """The content of a manuscript's hidden record file. Older records have only `identity` and `pages`."""

    identity: str  # the manifest's id, a space, and the source of its first image
    address: str = ""  # where the manifest was read from
    shelfmark: str = ""
    length: int = 0  # the number of canvases in the manifest
    pages: dict[FileName, Saved] = {}
    renames: list[dict[FileName, FileName]] = []  # the rounds of renaming that have not been finished


class Traits(NamedTuple):
    """The parts of a record by which a manuscript is recognised, without access tokens."""

    id: str
    address: str
    shelfmark: str
    canvases: set[str]
    sources: set[str]

    @classmethod
    def of(cls, record: Record) -> "Traits":
        manifest_id, _, first_source = record.identity.partition(" ")
        canvases = {_without_token(page.canvas) for page in record.pages.values() if page.canvas}
        sources = {_without_token(page.source) for page in record.pages.values()} or {first_source}
        return cls(
            _without_token(manifest_id), _without_token(record.address), record.shelfmark, canvases, sources
        )

    def likeness(self, held: "Traits") -> int:
        """Return 0 if a folder holds another manuscript. Otherwise, the more the two agree on, the higher the result.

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


class _Page(NamedTuple):
    """The parts of a file's name and of its entry by which a page is recognised."""

    name: str
    number: str  # its place in the manifest, as the name spells it
    label: str  # the rest of the name, without the suffix
    canvas: str
    source: str  # without its token
    exact_source: str


def match_pages(held: Record, current: Record) -> tuple[dict[str, str], set[str]]:
    """Find the pages of a folder in the current manifest, whose record lists every page under its current name.

    Return the current name for the name of each page that is still in the manifest. Also return the current names
    of the pages for which the library has replaced the image.
    """
    old, new = _pages(held.pages), _pages(current.pages)
    # Many libraries number their ids by position. After an insertion the labels have then moved, but not the ids.
    labels_moved = held.length not in (0, current.length) and _labels_moved(old, new)
    numbers = {page.number for page in new}

    def identifies(trait: Callable[[_Page], str]) -> bool:
        """Whether some of these ids have survived, and are more than positions."""
        places = {(page.number, trait(page)) for page in new}
        stayed = [(p.number, trait(p)) in places for p in old if p.number in numbers]
        if labels_moved and stayed and all(stayed):
            return False
        return bool(set(map(trait, old)) & set(map(trait, new)) - {""})

    by_source, by_canvas = identifies(lambda page: page.source), identifies(lambda page: page.canvas)
    keys: list[Callable[[_Page], Hashable]] = []  # the most reliable first
    if by_source:
        keys += [lambda p: (p.canvas, p.source), lambda p: p.exact_source, lambda p: p.source]
    if by_canvas:
        keys += [lambda p: p.canvas and (p.canvas, p.label), lambda p: p.canvas]
    if not keys:
        old_once, new_once = _by_unique_label(old), _by_unique_label(new)
        keys += [lambda p: p.label if p.label in old_once and p.label in new_once else ""]
        keys += [] if labels_moved else [lambda p: (p.number, p.label)]
    pairs: dict[_Page, _Page] = {}
    for key in keys:
        taken = set(pairs.values())
        candidates = _grouped((page for page in new if page not in taken), key)
        for value, pages in _grouped((page for page in old if page not in pairs), key).items():
            pairs.update(zip(pages, candidates[value], strict=False))
    # If every source has changed, that is a new token or a new server, and the images are taken to be the same.
    replaced = {now.name for before, now in pairs.items() if by_source and before.source != now.source}
    return {before.name: now.name for before, now in pairs.items()}, replaced


def _pages(files: Mapping[str, Saved]) -> list[_Page]:
    pages = []
    for name, saved in sorted(files.items()):
        number, _, label = os.path.splitext(name)[0].partition("_")
        canvas, source = _without_token(saved.canvas), _without_token(saved.source)
        pages.append(_Page(name, number, label, canvas, source, saved.source))
    return pages


def _grouped(pages: Iterable[_Page], key: Callable[[_Page], Hashable]) -> defaultdict[Hashable, list[_Page]]:
    """Group pages by a key, and leave out those whose key is empty."""
    groups = defaultdict(list)
    for page in pages:
        if value := key(page):
            groups[value].append(page)
    return groups


def _by_unique_label(pages: list[_Page]) -> dict[Hashable, _Page]:
    return {label: group[0] for label, group in _grouped(pages, lambda p: p.label).items() if len(group) == 1}


def _labels_moved(old: list[_Page], new: list[_Page]) -> bool:
    now = _by_unique_label(new)
    return any(
        label in now and now[label].number != page.number for label, page in _by_unique_label(old).items()
    )


def _without_token(address: str) -> str:
    return TOKEN.sub("", address)


def _mostly_within(part: set[str], whole: set[str]) -> bool:
    return 2 * len(part & whole) > len(part)
