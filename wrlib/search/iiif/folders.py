"""Store each manuscript in a folder whose files follow the order of its manifest.

A hidden record says which files wrlib wrote. When the manifest changes, those files are renamed, together with their
layout files and their rows in labels.csv. A page that has left the manifest gets a hidden name, and is not deleted.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from wrlib.io.files import atomic_write, content_hash, write_text
from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.label_rows import Row, rename_rows
from wrlib.search.iiif.manifests import Canvas, Manuscript
from wrlib.search.iiif.records import Record, Saved, Traits, match_pages

RECORD = ".wrlib-fetch.json"
LOCK = ".wrlib-fetch.lock"
RIGHTS = "rights.txt"
NO_RIGHTS = "The manifest states no rights. Ask the library before you publish."
WITHDRAWN = ".withdrawn"  # starts the name of an image that the manifest no longer has
LONGEST_NAME = 60  # characters of a label that go into the name of a file or folder
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".webp", ".gif", ".bmp")
LAYOUT_FILE = re.compile(r"([\w.-]+?)((\.alto|\.page)?\.(xml|XML))")  # the scan's stem, and the ending


class ManuscriptFolder:
    """The folder of one manuscript. `top` is the folder with labels.csv, which is this one or its parent."""

    def __init__(self, top: Path, path: Path, record: Record) -> None:
        self.top, self.path, self.record = top, path, record
        self.outdated: set[str] = set()  # the files whose image the library has replaced

    def follow(self, current: Record) -> tuple[list[str], list[str]]:
        """Give the files the names that they have in `current`, the record of the whole present manifest.

        Return the new names of the pages that were renamed, and of those that were withdrawn.
        """
        new_names, self.outdated = match_pages(self.record, current)
        withdrawn = [name for name in self.record.pages if name not in new_names and not name.startswith(".")]
        moves = {old: new for old, new in new_names.items() if old != new}
        renamed = [new for old, new in moves.items() if (self.path / old).is_file()]
        moves |= {name: self._hidden_name(name) for name in withdrawn}
        withdrawn = [moves[name] for name in withdrawn if (self.path / name).is_file()]
        if moves:
            self._rename(moves | dict(self._layout_moves(moves)))
        return renamed, withdrawn

    def adopt(self, current: Record, wanted: Iterable[str]) -> list[str]:
        """Take over the manifest's present ids and labels, and return the `wanted` names that are newly claimed.

        Pages are entered in the record before they are downloaded. The record is thus written only twice for a
        manuscript, and yet a killed fetch leaves no file that the record does not know.
        """
        pages = self.record.pages
        for name in pages.keys() & current.pages.keys():
            kept = {"long_side", "source"} if name in self.outdated else {"long_side"}
            if name in self.outdated or pages[name].source == current.pages[name].source:
                kept.add("address")
            pages[name] = current.pages[name].model_copy(update=pages[name].model_dump(include=kept))
        claimed = [name for name in wanted if name not in pages and not os.path.lexists(self.path / name)]
        pages |= {name: current.pages[name] for name in claimed}
        self.record = current.model_copy(update={"pages": pages})
        self.write_record()
        return claimed

    def holds(self, name: str) -> bool:
        """Whether this page has been fetched, in the version that the manifest now names."""
        return name in self.record.pages and name not in self.outdated and (self.path / name).is_file()

    def check_free(self, name: str) -> None:
        """Raise if something that wrlib did not write has this name."""
        path = self.path / name
        if name not in self.record.pages or (os.path.lexists(path) and not path.is_file()):
            raise FileExistsError(f"{path} is not this page as wrlib fetched it, and is kept; move it away")

    def add(self, name: str, content: bytes, saved: Saved) -> None:
        path, digest = self.path / name, hashlib.sha256(content).hexdigest()
        if path.exists() and content_hash(path) != digest:
            path.rename(self.path / self._hidden_name(name))
        with atomic_write(path) as temporary:
            temporary.write_bytes(content)
        self.record.pages[name] = saved
        self.outdated.discard(name)
        self._by_content.setdefault(digest, name)

    def remove(self, name: str) -> None:
        del self._by_content[content_hash(self.path / name)]
        (self.path / name).unlink()

    def copy_of(self, content: bytes, source: str) -> str | None:
        """Return the name of a page that has these very bytes although it comes from another source."""
        name = self._by_content.get(hashlib.sha256(content).hexdigest())
        return name if name and self.record.pages[name].source != source else None

    @cached_property
    def _by_content(self) -> dict[str, str]:
        names = (name for name in self.record.pages if self.holds(name) and not name.startswith("."))
        return {content_hash(self.path / name): name for name in names}

    def rows(self) -> dict[str, Row]:
        """Return the row of each page that is in the folder."""
        return {
            name: Row(self._in_labels(name), self.record.shelfmark, saved.folio, saved.link or saved.address)
            for name, saved in self.record.pages.items()
            if not name.startswith(".") and (self.path / name).is_file()
        }

    def write_record(self) -> None:
        write_text(self.path / RECORD, json.dumps(self.record.model_dump()))

    def add_rights(self, statements: Iterable[str]) -> None:
        """Append the statements that rights.txt lacks. Whatever else the file says is kept."""
        path, statements = self.path / RIGHTS, dict.fromkeys(statements)
        if not os.path.lexists(path):
            lines = [self.record.shelfmark, self.record.address, "", *(statements or [NO_RIGHTS])]
            write_text(path, "\n".join([*lines, ""]))
        elif path.is_file() and not path.is_symlink():
            known = (
                path.read_bytes().splitlines()
            )  # as bytes, since the user may have saved it in any encoding
            seen = set(known)
            if new := [line for text in statements if (line := text.encode(errors="replace")) not in seen]:
                kept = [line for line in known if line != NO_RIGHTS.encode()]
                with atomic_write(path) as temporary:
                    temporary.write_bytes(b"\n".join([*kept, *new, b""]))

    def finish_renames(self) -> None:
        """Carry out the renames in the record. Repeating a round does no harm, so a killed fetch can resume."""
        while self.record.renames:
            moves = self.record.renames.pop(0)
            rename_rows(self.top, {self._in_labels(old): self._in_labels(new) for old, new in moves.items()})
            for old, new in moves.items():
                if os.path.lexists(self.path / old):
                    self._check_unused(new)
                    (self.path / old).rename(self.path / new)
            self.record.pages = {moves.get(name, name): saved for name, saved in self.record.pages.items()}
            self.write_record()

    def _rename(self, moves: dict[str, str]) -> None:
        """Rename in two rounds by way of temporary names, because one file's new name may be another's old one."""
        vacated = {old.casefold() for old in moves}
        for new in moves.values():
            if new.casefold() not in vacated:
                self._check_unused(new)
        temporary = {old: re.sub("(?=[^/]*$)", ".moving-", old, count=1) for old in moves}
        self.record.renames = [temporary, {temporary[old]: new for old, new in moves.items()}]
        self.write_record()
        self.finish_renames()

    def _check_unused(self, name: str) -> None:
        if os.path.lexists(self.path / name):
            raise FileExistsError(f"{self.path / name} has the name that a page must now take; move it away")

    def _layout_moves(self, moves: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Yield the old and new name of each ALTO or PAGE file that belongs to a moving page."""
        stems = {Path(old).stem: Path(new).stem for old, new in moves.items()}
        for prefix in ("", "alto/", "page/"):
            if (self.path / prefix).is_dir() and not (prefix and (self.path / prefix).is_symlink()):
                for name in os.listdir(self.path / prefix):
                    if (found := LAYOUT_FILE.fullmatch(name)) and found[1] in stems:
                        yield prefix + name, prefix + stems[found[1]] + found[2]

    def _hidden_name(self, name: str) -> str:
        names = (f"{WITHDRAWN}{n if n > 1 else ''}-{name}" for n in count(1))
        return next(n for n in names if n not in self.record.pages and not os.path.lexists(self.path / n))

    def _in_labels(self, name: str) -> str:
        return name if self.path == self.top else f"{self.path.name}/{name}"


class Destination:
    """The folder given to a fetch. It holds manuscripts itself, or in its direct subfolders."""

    def __init__(self, path: Path) -> None:
        self.path = path
        places = [path, *(place for place in sorted(path.iterdir()) if not place.is_symlink())]
        self.folders = [self._open(place) for place in places if os.path.isfile(place / RECORD)]
        # Within one fetch, two manifests share a folder only if they have the same id and the same images.
        self._claimed: dict[tuple[str, ...], ManuscriptFolder] = {}
        self._unclaimed = {folder: Traits.of(folder.record) for folder in self.folders}

    def folder_for(self, current: Record, place_in_collection: int | None) -> ManuscriptFolder:
        """Return the folder in which this manuscript was fetched before, or else a new one.

        A manuscript that is not part of a collection goes straight into an empty destination.
        """
        key = (current.identity, *(page.source for page in current.pages.values()))
        if key not in self._claimed:
            self._claimed[key] = self._earlier_folder(current) or self._new_folder(
                current, place_in_collection
            )
        return self._claimed[key]

    def _earlier_folder(self, current: Record) -> ManuscriptFolder | None:
        traits = Traits.of(current)
        likeness = {folder: traits.likeness(held) for folder, held in self._unclaimed.items()}
        if not any(likeness.values()):
            return None
        folder = max(likeness, key=likeness.__getitem__)
        del self._unclaimed[folder]
        return folder

    def _new_folder(self, current: Record, place_in_collection: int | None) -> ManuscriptFolder:
        path = self.path
        if place_in_collection or self.folders or any(not p.name.startswith(".") for p in path.iterdir()):
            name = _name(f"ms{place_in_collection or len(self.folders) + 1:04}", current.shelfmark)
            paths = (self.path / (f"{name}_{n}" if n > 1 else name) for n in count(1))
            path = next(path for path in paths if not os.path.lexists(path))
        self.folders.append(ManuscriptFolder(self.path, path, Record(identity=current.identity)))
        return self.folders[-1]

    def _open(self, path: Path) -> ManuscriptFolder:
        try:
            record = Record.model_validate(json.loads((path / RECORD).read_bytes()))
        except ValueError:
            raise ValueError(f"{path / RECORD} is damaged: fetch into another folder") from None
        if (
            not record.length
        ):  # an older record, whose shelfmark and address are only at the top of rights.txt
            with suppress(OSError, ValueError):
                record.shelfmark, record.address = (path / RIGHTS).read_text("utf-8").splitlines()[:2]
        return ManuscriptFolder(self.path, path, record)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder, and keep other fetches out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / LOCK).is_symlink():
        raise FileExistsError(f"{folder / LOCK} is a link: delete it")
    try:
        with FileLock(folder / LOCK, timeout=0):
            yield
    except Timeout:
        raise OSError(f"{folder}: another fetch is writing here; wait for it to end") from None


def page_files(manuscript: Manuscript) -> Iterator[tuple[str, Canvas, Picture]]:
    """Yield each picture with its file name and its canvas. The names sort in the manifest's order."""
    digits = max(4, len(str(len(manuscript.canvases))))
    for canvas in manuscript.canvases:
        for part, picture in enumerate(canvas.pictures, 1):
            stem = _name(f"{canvas.number:0{digits}}", canvas.folio)
            if len(canvas.pictures) > 1:
                stem += f"_{part:0{len(str(len(canvas.pictures)))}}"
            suffix = os.path.splitext(urlsplit(picture.address(None)).path)[1].lower()
            yield stem + (suffix if suffix in SUFFIXES else ".jpg"), canvas, picture


def record_of(manuscript: Manuscript, address: str, long_side: int | None) -> Record:
    """Return the record that a folder would have if it held every page of the manuscript."""
    pages = {
        name: Saved(
            source=picture.source,
            address=picture.address(long_side),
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


def _name(number: str, label: str) -> str:
    """Join a number and the ASCII letters and digits of a label. The number avoids the names that Windows reserves."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", label) if not unicodedata.combining(c))
    words = "-".join(re.findall("[A-Za-z0-9]+", unaccented))[:LONGEST_NAME].rstrip("-")
    return f"{number}_{words}" if words else number
