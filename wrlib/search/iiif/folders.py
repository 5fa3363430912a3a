"""Where each manuscript and page goes. A hidden record in a manuscript's folder says which files fetch wrote.

Add rows to a folder's labels.csv, and leave every line that is there as the user saved it.
"""

import csv
import io
import json
import os
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel

from wrlib.io.files import atomic_write, write_text
from wrlib.io.outputs import FORMULA_STARTS, check_writable
from wrlib.pages.label_tables import FILE_COLUMNS, Table, find_columns, find_table, read_text
from wrlib.pages.labels import find_label_file
from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.manifests import Leaf, Manuscript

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


def page_files(manuscript: Manuscript) -> Iterator[tuple[str, Leaf, Picture]]:
    """Each picture's file name. The names sort in the manifest's order."""
    digits = max(4, len(str(len(manuscript.leaves))))
    for leaf in manuscript.leaves:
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


LABELS = "labels.csv"
COLUMNS = ("file", "shelfmark", "folio", "link")
Row = tuple[str, str, str, str]  # under COLUMNS


def check_labels(folder: Path, fetched_before: bool) -> None:
    """Raise, before anything is downloaded, if rows could not be added."""
    path = folder / LABELS
    found = find_label_file(folder)
    if found and found.name != LABELS:
        raise FileExistsError(f"{found}: fetch adds rows to {LABELS} only; save it so, and remove this file")
    if path.is_symlink() or (found and not fetched_before):
        raise FileExistsError(f"{path} exists, and wrlib did not write it: fetch into another folder")
    check_writable(path)
    if found:
        _read(path)


def add_rows(folder: Path, rows: list[Row]) -> None:
    """Each file that has no row gets one: in its place by name if the rows are in that order, else at the end."""
    path = folder / LABELS
    lines, table, separator = _read(path)
    file_column = find_columns(table.header, FILE_COLUMNS)[0]
    files = {line: cells[file_column] for line, cells in table.rows if any(cells[file_column:][:1])}
    names, starts = list(files.values()), [line - 1 for line in files]
    known = {os.path.splitext(name.replace("\\", "/"))[0].removeprefix("./") for name in names}
    new = sorted(row for row in rows if os.path.splitext(row[0])[0] not in known)
    if not new:
        return
    columns = [[file_column], *(find_columns(table.header, [heading])[:1] for heading in COLUMNS[1:])]
    in_order, ends = names == sorted(names), [*starts, len(lines)]
    for row in reversed(new):  # so that the line numbers stay true
        values = {column: value for found, value in zip(columns, row, strict=True) for column in found}
        cells = [values.get(column, "") for column in range(len(table.header))]
        lines.insert(ends[bisect(names, row[0]) if in_order else -1], _line(cells, separator))
    text = "".join(lines)
    # Without the mark at the start, Excel takes UTF-8 for its own code page.
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def _read(path: Path) -> tuple[list[str], Table, str]:
    """The file's lines, its table and its separator."""
    if not path.exists() or not path.stat().st_size:
        return [_line(list(COLUMNS), ",")], Table(list(COLUMNS), []), ","
    table = find_table(path, COLUMNS[1:], required=False)
    lines = io.StringIO(read_text(path).removesuffix("\n") + "\n").readlines()
    for line in lines[: table.rows[0][0] - 1] if table.rows else lines:
        for separator in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
            if table.headed and cells[: len(table.header)] == table.header:
                return lines, table, separator
    raise ValueError(f"{path}: cannot add rows, since it has no line of headings such as {','.join(COLUMNS)}")


def _line(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    as_text = [f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell for cell in cells]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(as_text)
    return text.getvalue()
