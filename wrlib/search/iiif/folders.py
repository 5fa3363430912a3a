"""Decide where each manuscript and page is stored. A hidden record says which files wrlib wrote."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel

from wrlib.io.files import atomic_write, write_text
from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.manifests import Canvas, Manuscript

RECORD = ".wrlib-fetch.json"
LOCK = ".wrlib-fetch.lock"
RIGHTS = "rights.txt"
LONGEST_NAME = 60
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".webp", ".gif", ".bmp")


class Saved(BaseModel):
    source: str  # of its `Picture`
    address: str  # that gave the image
    long_side: int | None  # that was asked for


class Record(BaseModel):
    identity: str
    pages: dict[str, Saved] = {}  # by file name


class Shelf:
    """The folder of one manuscript."""

    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record

    def holds(self, name: str, picture: Picture) -> bool:
        """Whether this picture has been fetched. Raises if something else has its name."""
        path, saved = self.path / name, self.record.pages.get(name)
        if not os.path.lexists(path):
            return False
        if saved and saved.source == picture.source and path.is_file():
            return True
        raise FileExistsError(f"{path} is not this page as wrlib fetched it, and is kept; move it away")

    def add(self, name: str, content: bytes, saved: Saved) -> None:
        self.record.pages[name] = saved
        self.write_record()  # first, so that a kill leaves no page that looks like a stranger's
        with atomic_write(self.path / name) as temporary:
            temporary.write_bytes(content)

    def write_record(self) -> None:
        write_text(self.path / RECORD, json.dumps(self.record.model_dump()))

    def keep_rights(self, manuscript: Manuscript, address: str) -> None:
        if not os.path.lexists(self.path / RIGHTS):
            rights = manuscript.rights or [
                "The manifest states no rights. Ask the library before you publish."
            ]
            write_text(self.path / RIGHTS, "\n".join([manuscript.shelfmark, address, "", *rights, ""]))


class Shelves:
    """The manuscripts in a folder and in its direct subfolders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        places = [folder, *(path for path in sorted(folder.iterdir()) if not path.is_symlink())]
        found = [_read_shelf(place) for place in places if os.path.isfile(place / RECORD)]
        self.by_identity = {shelf.record.identity: shelf for shelf in found}

    def shelf_for(self, manuscript: Manuscript, place_in_collection: int | None) -> Shelf:
        """Its earlier folder, else an empty folder itself for a lone manuscript, else a new subfolder."""
        if manuscript.identity not in self.by_identity:
            is_empty = not self.by_identity and all(p.name.startswith(".") for p in self.folder.iterdir())
            path = self.folder
            if place_in_collection or not is_empty:
                name = _name(f"ms{place_in_collection or len(self.by_identity) + 1:04}", manuscript.shelfmark)
                paths = (self.folder / (f"{name}_{n}" if n > 1 else name) for n in count(1))
                path = next(path for path in paths if not os.path.lexists(path))
            self.by_identity[manuscript.identity] = shelf = Shelf(path, Record(identity=manuscript.identity))
            shelf.write_record()
        return self.by_identity[manuscript.identity]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / LOCK).is_symlink():
        raise FileExistsError(f"{folder / LOCK} is a link: delete it")
    try:
        with FileLock(folder / LOCK, timeout=0):
            yield
    except Timeout:
        raise OSError(f"{folder}: another fetch is writing here; wait for it to end") from None


def page_files(manuscript: Manuscript) -> Iterator[tuple[str, Canvas, Picture]]:
    """Each picture's file name. The names sort in the manifest's order."""
    digits = max(4, len(str(len(manuscript.canvases))))
    for leaf in manuscript.canvases:
        for part, picture in enumerate(leaf.pictures, 1):
            stem = _name(f"{leaf.number:0{digits}}", leaf.folio)
            if len(leaf.pictures) > 1:
                stem += f"_{part:0{len(str(len(leaf.pictures)))}}"
            suffix = os.path.splitext(urlsplit(picture.address(None)).path)[1].lower()
            yield stem + (suffix if suffix in SUFFIXES else ".jpg"), leaf, picture


def _name(number: str, label: str) -> str:
    """Only ASCII letters and digits are kept. The number in front rules out the names that Windows reserves."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", label) if not unicodedata.combining(c))
    words = "-".join(re.findall("[A-Za-z0-9]+", unaccented))[:LONGEST_NAME].rstrip("-")
    return f"{number}_{words}" if words else number


def _read_shelf(path: Path) -> Shelf:
    try:
        return Shelf(path, Record.model_validate_json((path / RECORD).read_bytes()))
    except ValueError:
        raise ValueError(f"{path / RECORD} is damaged: fetch into another folder") from None
