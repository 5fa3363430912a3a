"""Decide which row of a label file belongs to which page, for `labels.apply_labels`."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from wrlib.io.files import user_path
from wrlib.pages.scans import Page


class _Target(NamedTuple):
    """A page or a folder, which a row may name."""

    path: Path  # absolute
    frame: int | None = None  # None for a folder

    def forms(self, name: str) -> list[str]:
        """List the ways to end its name, fullest first: b.png#1, b.png, b."""
        return (
            [name] if self.frame is None else [f"{name}#{self.frame + 1}", name, posixpath.splitext(name)[0]]
        )

    @property
    def stem(self) -> str:
        return self.path.name if self.frame is None else self.path.stem


def match_with_prefix(
    pages: list[Page], names: list[str], path: Path, folders: bool
) -> tuple[dict[Page, str], str]:
    """Return the result of `labels.match_rows`, and any other folder name that was taken to mean the collection."""
    files = {page: _Target(Path(os.path.abspath(page.path)), page.frame) for page in pages}
    around = {page: files[page].path.parents[: page.name.count("/") + 1] for page in pages}
    folder = Path(os.path.commonpath(list({parents[-1] for parents in around.values()})))
    found, prefix = _match_targets(list(files.values()), names, folder, path)
    if folders and (unused := sorted(set(names) - set(found.values()))):
        targets = dict.fromkeys(_Target(one) for page in pages for one in around[page])
        by_folder, other_prefix = _match_targets(
            list(targets), unused, folder, path, may_be_renamed=not found
        )
        found, prefix = found | by_folder, prefix or other_prefix
    if not found:
        raise ValueError(
            f"{path}: no row names a file of the collection: it has {names[0]!r}, and the folder "
            f"{around[pages[0]][-1].name!r} has {pages[0].name!r}"
        )
    rows = {}
    for page in pages:
        if row := found.get(files[page]) or next(
            filter(None, (found.get(_Target(f)) for f in around[page])), ""
        ):
            rows[page] = row
    return rows, prefix


def _match_targets(
    targets: list[_Target], names: list[str], folder: Path, path: Path, may_be_renamed: bool = True
) -> tuple[dict[_Target, str], str]:
    """Match the rows either to the pages or to the folders of the collection in `folder`."""
    spelt = defaultdict(list)  # the rows, by their folded names
    for name in names:
        spelt[_folded(name)].append(name)
    rows, prefix = {}, ""
    for target in targets:
        parts = _folded(str(target.path)).split("/")
        ends = [form for start in range(len(parts)) for form in target.forms("/".join(parts[start:]))]
        if row := _named_row(target, ends, spelt, folder, path):
            rows[target] = row
    if len(rows) < len(targets):
        prefix = _add_moved_rows(targets, rows, spelt, folder, path, may_be_renamed and not rows)
    _add_numbered_rows(targets, rows, names)
    first_match: dict[str, _Target] = {}
    for target, row in rows.items():
        other = first_match.setdefault(row, target)
        elsewhere = other.path.parent != target.path.parent
        if elsewhere or (row.isdecimal() and _folded(other.stem) != _folded(target.stem)):
            both = " or ".join(one.path.relative_to(folder).as_posix() for one in (other, target))
            raise ValueError(
                f"{path}: {row!r} could be {both}; add its {'subfolder' if elsewhere else 'zeros'}"
            )
    return rows, prefix


def names_one_of(pages: Sequence[Page], name: str) -> bool:
    """Say whether the last part of `name` is the name of a page, or of a subfolder that holds one."""
    last = _folded(name).rpartition("/")[2]
    files = (_Target(page.path, page.frame).forms(_folded(page.path.name)) for page in pages)
    return any(last in forms for forms in files) or any(last in _folded(p.name).split("/") for p in pages)


def _named_row(
    target: _Target, wanted: list[str], spelt: dict[str, list[str]], folder: Path, path: Path
) -> str | None:
    """Return the row for the first of the `wanted` spellings that has one."""
    rows = next((spelt[name] for name in wanted if name in spelt), [])
    if len(rows) > 1:  # a.png and A.png may be two files, so the exact spelling decides
        own = target.forms(target.path.as_posix())[0]
        exact = [row for row in rows if "/" + row.replace("\\", "/").lstrip("/") in own]
        if len(exact) != 1:
            name = target.path.relative_to(folder).as_posix()
            raise ValueError(f"{path}: the rows {rows[0]!r} and {rows[1]!r} both name {name}; keep one")
        return exact[0]
    return next(iter(rows), None)


def _add_moved_rows(
    targets: list[_Target],
    rows: dict[_Target, str],
    spelt: dict[str, list[str]],
    folder: Path,
    path: Path,
    may_be_renamed: bool,
) -> str:
    """Add the rows that reach the collection by another path, such as the one it had on another machine.

    Manuscripts share file names such as 0001.jpg, so matching names are not enough: the rows' folder must lead to
    the collection, or have its name, or be the only folder that the rows mention. In the last case it is returned
    for the user to check, unless the label file lies in the collection.
    """
    unused = {name for same in spelt.values() for name in same} - set(rows.values())
    prefixes = {str(up) for name in unused for up in PurePosixPath(name.replace("\\", "/")).parents} - {"."}
    left = {
        target: target.path.relative_to(folder)
        for target in targets
        if target not in rows and target.path != folder
    }
    is_inside = path.parent.resolve() == folder.resolve()
    knows_place = any("/" in _folded(row) for row in rows.values())  # those rows give the true path

    def leads_here(prefix: str) -> bool:
        return (path.parent / user_path(prefix)).resolve() == folder.resolve()

    def has_same_name(prefix: str) -> bool:
        return _folded(prefix).rpartition("/")[2] == _folded(folder.name) and not knows_place

    def was_renamed(prefix: str) -> bool:
        elsewhere = (path.parent / prefix, folder.parent / prefix.rpartition("/")[2])
        is_gone = bool(PureWindowsPath(prefix).root) and not any(map(os.path.isdir, elsewhere))
        is_only_folder = may_be_renamed and all(name.startswith(f"{_folded(prefix)}/") for name in spelt)
        return is_only_folder and (is_inside or is_gone)

    for means_collection in (leads_here, has_same_name, was_renamed):
        found = {}
        for prefix in filter(means_collection, sorted(prefixes)):
            wanted = {target: target.forms(_folded(f"{prefix}/{inner}")) for target, inner in left.items()}
            if named := {t: row for t in left if (row := _named_row(t, wanted[t], spelt, folder, path))}:
                found[_folded(prefix)] = prefix, named
        if len(found) == 1:
            prefix, named = found.popitem()[1]
            rows |= named
            return prefix if means_collection is was_renamed and not is_inside else ""
    return ""


def _add_numbered_rows(targets: list[_Target], rows: dict[_Target, str], names: list[str]) -> None:
    """Add the rows whose leading zeros a spreadsheet has dropped: 999 names 0999.jpg."""
    numbers, used = defaultdict(list), set(rows.values())
    for name in names:
        if name.isdecimal() and name not in used:
            numbers[name.lstrip("0")].append(name)
    for target in targets:
        same = numbers.get(target.stem.lstrip("0"), [])
        if target not in rows and len(same) == 1:
            rows[target] = same[0]


def _folded(name: str) -> str:
    """Spell a path in one way, whatever its letter case, Unicode form and kind of slashes."""
    return posixpath.normpath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/"))
