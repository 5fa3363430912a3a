"""Keep the user's folders out of the HTML pages and tables, which are made to be passed on.

A path gives away the user's name and how their disk is organised. So these files name a scan only as its
collection does: by its path within the indexed folder, or by its file name if it is not in an index.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

from wrlib.pages.scans import Page
from wrlib.search.index import Index

ABSOLUTE_PATH = re.compile(r"(/|~\w*/|\\\\|[a-z]:[\\/]|file:/).*[\\/].+", re.IGNORECASE)


def shared_queries(queries: Iterable[Page], index: Index | None) -> dict[Page, Page]:
    """Map each page of a query, whose name is the path that the user typed, to the page that is shown for it.

    A page of the index gets the name and the catalogue's columns that it has there. Any other gets its file
    name, with a number if an earlier query has the same.
    """
    shown: dict[Page, Page] = {}
    outside: dict[tuple[Path, int], Page] = {}
    uses: Counter[str] = Counter()
    for page in queries:
        if index and (row := index.row_of(page)) is not None:
            shown[page] = index.pages[row]
            continue
        place, name = (Path(os.path.abspath(page.path)), page.frame), Path(page.name or str(page)).name
        if place not in outside:
            uses[name] += 1
            outside[place] = Page(*place, name if uses[name] == 1 else f"{name} ({uses[name]})")
        shown[page] = outside[place]
    return shown


def shared_columns(page: Page) -> dict[str, str]:
    """Return a page's columns from the catalogue. A cell that is an absolute path keeps only its file name."""
    return {
        heading: PureWindowsPath(cell).name if ABSOLUTE_PATH.fullmatch(cell) else cell
        for heading, cell in page.columns.items()
    }


def without_folders(message: str, pages: Iterable[Page]) -> str:
    """Remove the folders of these scans from the paths in a message, such as an error about a layout file."""
    paths = (spell(page.path) for page in pages for spell in (str, os.path.abspath, os.path.realpath))
    folders = {str(folder) + os.sep for path in paths for folder in Path(path).parents if folder.name}
    for folder in sorted(folders, key=len, reverse=True):
        # An OSError shows a path as Python code, in which backslashes are doubled.
        message = message.replace(folder, "").replace(repr(folder)[1:-1], "")
    return message


def own_path(page: Page) -> str:
    """Return the end of a scan's path that its name shows. Unlike the name, it has no page number."""
    return "/".join(page.path.parts[-1 - page.name.count("/") :])


def link(page: Page, folder: Path) -> str:
    """Return a relative link from `folder` to a scan, or "" if it would name folders outside the collection."""
    try:
        relative = Path(os.path.relpath(page.path.absolute(), os.path.realpath(folder)))
    except ValueError:  # the scan is on another drive
        return ""
    if len(relative.parts) - relative.parts.count("..") > 1 + page.name.count("/"):
        return ""
    return quote(os.fsencode(relative.as_posix())) + (f"#page={page.frame + 1}" if page.frame else "")
