"""Tables and pages for people, in which their own text stays text."""

from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from wrlib.io.files import write_text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = table.map(as_text).rename(columns=as_text).convert_dtypes()
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def write_html(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("wrlib"), autoescape=True, trim_blocks=True)
    write_text(path, pages.get_template(template).render(values))
