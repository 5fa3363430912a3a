"""Write the CSV and HTML files that a user asks for, and check first that doing so destroys nothing."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from wrlib.io.files import user_path, write_text

if TYPE_CHECKING:  # pandas and Jinja are slow to import, and a search needs neither
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts with one of these
HEAD_BYTES = 65_536  # how much of an existing file is read to recognise it
# HTML files from earlier releases have no generator tag. These titles and their first CSS rule identify them.
UNTAGGED_TITLES = {
    "matches": "Similar hands in",
    "comparison": "Two leaves compared",
    "groups": "Hands in",
    "reading": "What was read in",
    "report": "",
}


def is_web_address(text: str) -> bool:
    """Whether this is an http(s) URL. No other text from a label file is ever turned into a link."""
    return re.fullmatch(r"https?://\S+", text, re.IGNORECASE) is not None


class Kind(NamedTuple):
    """A kind of file that wrlib writes."""

    name: str  # for messages, with its article: "a table of matches"
    recognises: Callable[[Path], bool]  # whether an existing file is an earlier output of this kind


def starts_with(pattern: str) -> Callable[[Path], bool]:
    """Return a function that tests whether a file's first bytes match a regular expression."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern.encode(), file.read(HEAD_BYTES), re.DOTALL) is not None

    return recognises


def made_from(template: str) -> Callable[[Path], bool]:
    """Return a function that tests whether `write_html` made a file from this template, such as "matches"."""
    marker = f'<meta name="generator" content="wrlib {template}">'
    if (title := UNTAGGED_TITLES.get(template)) is not None:
        marker += rf'|initial-scale=1">\s*<title>{title}[^<]*</title>\s*<style>\s*body {{ max-width: 62rem;'
    return starts_with(f"<!doctype html>.*?({marker})")


def check_output(path: Path, kind: Kind, inputs: Iterable[Path | None] = ()) -> None:
    """Raise unless `path` can be written, and is new, empty or an earlier output of this `kind`.

    `inputs` are the other files that the command reads or writes, whether or not they exist yet. Call this
    before the work starts, so that a bad name costs no time. It changes nothing on disk.
    """
    path = user_path(path)
    real = Path(os.path.realpath(path))  # "new/../file" does not exist until "new" has been made
    for other in map(user_path, filter(None, inputs)):
        if real == Path(os.path.realpath(other)) or (
            real.exists() and other.exists() and real.samefile(other)
        ):
            same = "" if str(other) == str(path) else f" (as {other})"
            raise ValueError(f"{path} is already used by this command{same}: give {kind.name} another name")
    if real.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file to write")
    if real.exists() and not (real.is_file() and (not real.stat().st_size or kind.recognises(real))):
        raise FileExistsError(
            f"{path} exists, and is not {kind.name} that wrlib wrote: give another name, or delete it first"
        )
    check_writable(path)


def check_writable(path: Path) -> None:
    """Raise unless this file or folder can be written, or made together with its missing parents."""
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} cannot be written: it is read-only")
    start = path if path.is_dir() else path.absolute().parent
    folder = next(place for place in (start, *start.parents) if os.path.lexists(place))
    try:
        tempfile.TemporaryFile(dir=folder).close()  # permission bits are unreliable on network disks
    except OSError as error:
        raise type(error)(f"{path} cannot be written: {folder}: {error.strerror}") from None


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_text(path, csv_text(table))


def csv_text(table: "pd.DataFrame") -> str:
    """Return the table as CSV, with every cell and heading escaped."""
    safe = table.map(escaped).rename(columns=escaped).convert_dtypes()
    return safe.to_csv(index=False, lineterminator="\n")


def escaped(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def unescaped(cell: str) -> str:
    """Remove the apostrophe that `escaped` may have added."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def write_html(path: Path, template: str, **values: Any) -> None:
    write_text(path, html_text(template, **values))


def html_text(template: str, **values: Any) -> str:
    """Fill one of the package's Jinja templates, with every value escaped.

    The template is also given `generator`, for the `<meta>` tag by which `made_from` recognises the file.
    """
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("wrlib"), autoescape=True, trim_blocks=True)
    templates.tests["web_address"] = is_web_address
    return templates.get_template(template).render(values, generator=f"wrlib {Path(template).stem}")
