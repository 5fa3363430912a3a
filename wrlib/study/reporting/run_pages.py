"""A run's executed notebook, as a page to read."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from wrlib.io.outputs import html_text
from wrlib.study.reporting.outputs import output_html

_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def run_page(notebook: Path, title: str) -> str | None:
    """None if there is no notebook, or only the start of one."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
    except (FileNotFoundError, ValueError):
        return None
    return html_text("run.html", name=title, blocks=[block for cell in cells for block in _blocks(cell)])


def _blocks(cell: dict[str, Any]) -> Iterator[Markup]:
    source, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
    if "papermill-error-cell-tag" in tags:  # raw HTML that points to the error below
        return
    if cell["cell_type"] == "markdown":
        yield output_html({"text/markdown": source})
    elif "injected-parameters" in tags:  # the only code that differs between runs
        yield Markup('<pre class="code">{}</pre>').format(source)
    else:
        yield Markup('<details><summary>Code</summary><pre class="code">{}</pre></details>').format(source)
    outputs = cell.get("outputs", [])
    printed = "".join(line for output in outputs for line in output.get("text", []))
    errors = "\n".join(line for output in outputs for line in output.get("traceback", []))
    yield _preformatted(
        re.sub(r"[^\n]*\r(?!\n)", "", printed)
    )  # a progress bar writes each state over the last
    for data in (output["data"] for output in outputs if "data" in output):
        shown = output_html(data) or _preformatted("".join(data.get("text/plain", "")))
        yield Markup('<div class="scrolls">{}</div>').format(shown)
    yield _preformatted(errors)


def _preformatted(text: str) -> Markup:
    return Markup("<pre>{}</pre>" if text else "").format(_TERMINAL_COLOURS.sub("", text))
