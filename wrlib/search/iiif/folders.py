"""Store each manuscript in a folder whose files follow the order of its manifest, and list them in labels.csv.

A hidden JSON file, the `Record`, says which files wrlib wrote. When the manifest changes, those files are renamed,
together with their layout files and their rows in labels.csv. A page that has left the manifest gets a hidden name,
and is not deleted.
"""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from wrlib.io.files import atomic_write, content_hash, write_text
from wrlib.io.outputs import check_writable, escaped
from wrlib.pages.label_tables import FILE_COLUMNS, Table, find_columns, find_table, read_text
from wrlib.pages.labels import find_label_file
from wrlib.search.iiif.records import Record, Saved, Traits, match_pages, safe_name

RECORD, LOCK, RIGHTS, LABELS = ".wrlib-fetch.json", ".wrlib-fetch.lock", "rights.txt", "labels.csv"
NO_RIGHTS = "The manifest states no rights. Ask the library before you publish."
WITHDRAWN = ".withdrawn"  # starts the name of an image that the manifest no longer has
LAYOUT_FILE = re.compile(r"([\w.-]+?)((\.alto|\.page)?\.(xml|XML))")  # the scan's stem, and the suffixes


class LabelRow(NamedTuple):
    """The cells that wrlib writes for a page. The names of the fields are the headings."""

    file: str
    shelfmark: str
    folio: str
    link: str


class ManuscriptFolder:
    """The folder of one manuscript. `top` is the folder with labels.csv, either this folder or its parent."""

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
        """Copy the manifest's ids and labels into the record. Return the `wanted` names that the record lacked.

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

    def rows(self) -> dict[str, LabelRow]:
        """Return the row of each page that is in the folder."""
        return {
            name: LabelRow(
                self._in_labels(name), self.record.shelfmark, saved.folio, saved.link or saved.address
            )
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
            lines = read_text(path).splitlines()
            known = set(lines)
            if new := [text for text in statements if text not in known]:
                write_text(path, "\n".join([*(line for line in lines if line != NO_RIGHTS), *new, ""]))

    def finish_renames(self) -> None:
        """Carry out the renames in the record. Repeating a round does no harm, so a killed fetch can resume."""
        while self.record.renames:
            moves = self.record.renames.pop(0)
            LabelSheet(self.top).rename(
                {self._in_labels(old): self._in_labels(new) for old, new in moves.items()}
            )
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
        """Finish any interrupted renames. Raise now, before any download, if labels.csv could not be updated."""
        self.path = path
        places = [path, *(place for place in sorted(path.iterdir()) if not place.is_symlink())]
        self.folders = [
            ManuscriptFolder(path, p, _read_record(p)) for p in places if os.path.isfile(p / RECORD)
        ]
        labels, found = path / LABELS, find_label_file(path)
        if found and found.name != LABELS:
            raise FileExistsError(
                f"{found}: fetch adds rows to {LABELS} only; save this file under that name, and remove it"
            )
        if labels.is_symlink() or (found and not self.folders):
            raise FileExistsError(f"{labels} exists, and wrlib did not write it: fetch into another folder")
        check_writable(labels)
        LabelSheet(path)
        for folder in self.folders:
            folder.finish_renames()
        # Within one fetch, two manifests share a folder only if they have the same id and the same images.
        self._claimed: dict[tuple[str, ...], ManuscriptFolder] = {}
        self._unclaimed = {folder: Traits(folder.record) for folder in self.folders}

    def folder_for(
        self, current: Record, place_in_collection: int | None, sample: Callable[[str], bytes]
    ) -> ManuscriptFolder:
        """Return the folder in which this manuscript was fetched before, or else a new one."""
        key, traits = (current.identity, *(page.source for page in current.pages.values())), Traits(current)
        if key not in self._claimed:
            likeness = {folder: n for folder, held in self._unclaimed.items() if (n := traits.likeness(held))}
            earlier = max(likeness, key=likeness.__getitem__, default=None)
            earlier = earlier or self._folder_by_image(current, traits, sample)
            self._claimed[key] = earlier or self._new_folder(current, place_in_collection)
            self._unclaimed.pop(self._claimed[key], None)
        return self._claimed[key]

    def _folder_by_image(
        self, current: Record, traits: Traits, sample: Callable[[str], bytes]
    ) -> ManuscriptFolder | None:
        """Recognise a manuscript whose addresses have all changed, by downloading one page with `sample`.

        The page is the middle one of those in the folder, since books may share a cover or a colour chart.
        """
        sample = cache(sample)
        for folder, held in self._unclaimed.items():
            if traits.may_have_moved_from(held):
                new_names = match_pages(folder.record, current)[0]
                names = sorted(name for name in new_names if folder.holds(name))
                if names and (folder.path / (middle := names[len(names) // 2])).read_bytes() == sample(
                    new_names[middle]
                ):
                    return folder
        return None

    def _new_folder(self, current: Record, place_in_collection: int | None) -> ManuscriptFolder:
        """Choose a new subfolder, or for a single manuscript the destination itself if that is empty."""
        path = self.path
        if place_in_collection or self.folders or any(not p.name.startswith(".") for p in path.iterdir()):
            name = safe_name(f"ms{place_in_collection or len(self.folders) + 1:04}", current.shelfmark)
            paths = (self.path / (f"{name}_{n}" if n > 1 else name) for n in count(1))
            path = next(path for path in paths if not os.path.lexists(path))
        self.folders.append(ManuscriptFolder(self.path, path, Record(identity=current.identity)))
        return self.folders[-1]


def _read_record(folder: Path) -> Record:
    try:
        record = Record.model_validate(json.loads((folder / RECORD).read_bytes()))
    except ValueError:
        raise ValueError(f"{folder / RECORD} is damaged: fetch into another folder") from None
    if not record.length:  # an older record, whose shelfmark and address are only at the top of rights.txt
        with suppress(OSError, ValueError):
            record.shelfmark, record.address = (folder / RIGHTS).read_text("utf-8").splitlines()[:2]
    return record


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


class LabelSheet:
    """A folder's labels.csv, which is edited without losing any cell that the user wrote in it."""

    def __init__(self, folder: Path) -> None:
        self.path, headings = folder / LABELS, ",".join(LabelRow._fields)
        table, text = Table(list(LabelRow._fields), []), headings
        if self.path.exists() and self.path.stat().st_size:
            table, text = find_table(self.path, LabelRow._fields[1:]), read_text(self.path)
        if not table.header_line:
            raise ValueError(
                f"{self.path}: cannot add rows, since it has no line of headings such as {headings}"
            )
        self.separator, self.width = table.separator, len(table.header)
        names = [FILE_COLUMNS, *([field] for field in LabelRow._fields[1:])]
        # The column for each field of `LabelRow`, by the field's index. The user may have removed any but the first.
        self.columns = {
            n: found[0] for n, name in enumerate(names) if (found := find_columns(table.header, name))
        }
        lines = io.StringIO(text.removesuffix("\n") + "\n").readlines()
        self.top = "".join(lines[: table.header_line])
        reader = csv.reader(lines[table.header_line :], delimiter=self.separator, skipinitialspace=True)
        self.rows = [cells + [""] * (self.width - len(cells)) for cells in reader]
        self._as_read = [cells.copy() for cells in self.rows]

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Put the new names of renamed files into their rows. A row may name its file without the suffix."""
        names = {_stem(old): _stem(new) for old, new in new_names.items()} | dict(new_names)
        for cells in self.rows:
            cells[self.columns[0]] = names.get(self._file(cells), cells[self.columns[0]])
        self._save()

    def update(self, rows: Iterable[tuple[LabelRow, LabelRow]]) -> None:
        """Add the missing rows, and update the cells that the user has not changed.

        Each pair is a row as last written and as it is now. Rows that are sorted by file stay sorted.
        """
        was_sorted = self.rows == sorted(self.rows, key=self._file)
        by_stem = {_stem(self._file(cells)): cells for cells in self.rows}
        for before, now in sorted(rows):
            if is_new := _stem(now.file) not in by_stem:
                self.rows.append(by_stem.setdefault(_stem(now.file), [""] * self.width))
            cells = by_stem[_stem(now.file)]
            for field, column in self.columns.items():
                if is_new or cells[column] == escaped(before[field]):
                    cells[column] = escaped(now[field])
        if was_sorted:
            self.rows.sort(key=self._file)
        self._save()

    def _file(self, cells: list[str]) -> str:
        return cells[self.columns[0]].strip().replace("\\", "/").removeprefix("./")

    def _save(self) -> None:
        if self.rows != self._as_read:
            csv.writer(body := io.StringIO(), delimiter=self.separator, lineterminator="\n").writerows(
                self.rows
            )
            text = self.top + body.getvalue()
            # Without a byte order mark, Excel reads UTF-8 in the system's own code page.
            write_text(self.path, text if text.isascii() else f"\ufeff{text}")


def _stem(file: str) -> str:
    return os.path.splitext(file)[0]
