"""Turn executed notebooks into HTML that needs no script and no network.

The prose and outputs of the summary notebooks become the body of the report, and each table and figure is also saved
as files for use in a paper. A run's notebook becomes a page of its own.
"""

import base64
import json
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from markdown_it import MarkdownIt
from markupsafe import Markup

from wrlib.io.outputs import csv_text, html_text
from wrlib.study.kernel import skip_slow_grammar
from wrlib.study.private_paths import hide_paths

FORMAT_NAMES = {"tex": "LaTeX", "csv": "CSV", "pdf": "PDF"}
MEDIA_TYPES = {".tex": "application/x-tex", ".csv": "text/csv", ".pdf": "application/pdf"}
NUMBER = r"([-+]?(?:0|[1-9]\d*(?:,\d{3})*)(?:\.\d+)?(?:e[-+]?\d+)?)%?"
FIGURE = re.compile(rf"{NUMBER}(?: ± {NUMBER})?(?: \[{NUMBER}, {NUMBER}\])?")
IMAGE_START = '<div class="scrolls"><img'
MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
LONG_CELL = 30  # characters; a LaTeX column with a longer cell is set as a paragraph
LATEX_ESCAPES = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\xa0": "~",
        "\n": " ",
    },
    **{"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "→": r"$\to$"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$"},  # Unicode spells these "lamda".
}
# This renders the cells alone, since nbconvert's page loads remote scripts. All code except the parameters is folded.
CELLS_TEMPLATE = """
{% extends "classic/base.html.j2" %}
{% block input %}
<details {{ "open" if "injected-parameters" in cell.metadata.get("tags", []) }}>
<summary>Code</summary><pre class="code">{{ cell.source | e }}</pre>
</details>
{% endblock %}
{% block footer %}{% endblock %}
"""


class Heading(NamedTuple):
    level: int
    text: str
    anchor: str
    block: int  # the place in `ReportBody.blocks` of the prose that holds it


@dataclass
class ReportBody:
    """Collects the prose and outputs of the summary notebooks, in order."""

    contents: list[Heading] = field(default_factory=list)
    blocks: list[Markup] = field(default_factory=list)
    # The tables and figures, each named after the heading above it.
    files: dict[str, bytes] = field(default_factory=dict)
    claims: list[dict[str, Any]] = field(default_factory=list)  # the rows of claims.csv

    def add_notebook(self, cells: list[dict[str, Any]]) -> None:
        for cell in cells[1:]:  # the first cell introduces the notebook, not the findings
            if cell["cell_type"] == "markdown":
                self.add_prose("".join(cell["source"]))
            for output in cell.get("outputs", []):
                if "data" in output:
                    self._add_output(output["data"], output.get("metadata", {}).get("wrlib", {}))

    def add_prose(self, markdown: str) -> None:
        tokens = MARKDOWN.parse(markdown)
        for token, inside in pairwise(tokens):
            if token.type == "heading_open":
                anchor = _unused(_slug(inside.content), {heading.anchor for heading in self.contents})
                token.attrSet("id", anchor)
                words = "".join(part.content for part in inside.children or ())
                self.contents.append(Heading(int(token.tag[1]), words, anchor, len(self.blocks)))
        self.blocks.append(Markup(MARKDOWN.renderer.render(tokens, MARKDOWN.options, {})))

    def split_at_opening_figure(self) -> tuple[list[Markup], list[Markup], list[Markup]]:
        """Return the blocks before the first section's figure, the rest of that section, and all later blocks.

        A wide screen shows the first two side by side. Both are empty if the first section has no figure.
        """
        end = self.contents[1].block if len(self.contents) > 1 else len(self.blocks)
        for start, block in enumerate(self.blocks[:end]):
            if block.startswith(IMAGE_START):
                return self.blocks[:start], self.blocks[start:end], self.blocks[end:]
        return [], [], self.blocks

    def _add_output(self, data: dict[str, Any], notes: dict[str, Any]) -> None:
        """Add a table, figure or text. `notes` is the metadata that `analysis.show` attaches to a table."""
        title = self.contents[-1].text if self.contents else "Results"
        html = Markup("".join(data.get("text/html", "")))
        self.claims += notes.get("claims", [])
        if "rows" in notes:
            table = pd.DataFrame(notes["rows"], columns=notes["columns"])
            title = notes["folded"] or title
            latex = latex_table(table, f"{title}. {notes['caption']}", notes["bold"])
            links = self._add_files(
                title, {"tex": latex.encode(), "csv": csv_text(with_numbers(table)).encode()}
            )
            end = Markup("</details>" if notes["folded"] else "")
            self.blocks.append(Markup(html.removesuffix(end)) + links + end)
        elif html:
            self.blocks.append(html)
        elif "image/png" in data:
            image = Markup(IMAGE_START + ' alt="Plot: {}" src="data:image/png;base64,{}"></div>')
            self.blocks.append(image.format(title, "".join(data["image/png"]).strip()))
            if pdf := "".join(data.get("application/pdf", "")):
                self.blocks.append(self._add_files(title, {"pdf": base64.b64decode(pdf)}))
        elif "text/markdown" in data:
            self.add_prose("".join(data["text/markdown"]))

    def _add_files(self, title: str, by_suffix: dict[str, bytes]) -> Markup:
        """Keep one table or figure in several formats, and return the links to them.

        A table's files are also shown as text, to copy, and for a viewer that blocks downloads.
        """
        stem = _unused(_slug(title), {name.rpartition(".")[0] for name in self.files})
        self.files |= {f"{stem}.{suffix}": content for suffix, content in by_suffix.items()}
        links = [
            download_link(f"{stem}.{end}", content, FORMAT_NAMES[end]) for end, content in by_suffix.items()
        ]
        if texts := [content.decode() for end, content in by_suffix.items() if end != "pdf"]:
            folded = Markup("").join(Markup("<pre>{}</pre>").format(text) for text in texts)
            links.append(Markup("<details><summary>as text</summary>{}</details>").format(folded))
        return Markup('<div class="files">{}</div>').format(Markup(" ").join(links))


def download_link(name: str, content: bytes, label: str) -> Markup:
    """Return a link that holds the file itself, and so works wherever the page is sent or served."""
    link = Markup('<a download="{}" href="data:{};base64,{}">{}</a>')
    return link.format(name, MEDIA_TYPES[Path(name).suffix], base64.b64encode(content).decode(), label)


def with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table of text into one that loads as numbers, with a column for each number in a cell.

    Under the heading `mAP`, "70.1 ± 0.4" gives the columns `mAP` and `mAP sd`, and "−1.0 [−1.8, −0.2]" gives
    `mAP`, `mAP low` and `mAP high`. "90.1 / 70.2" gives `mAP 1` and `mAP 2`. Other words go to `mAP note`.
    """
    columns = []
    for name, cells in table.items():
        rows = [_numbers_in(cell) for cell in cells]
        if 2 * sum(bool(row.keys() - {" note"}) for row in rows) < sum(map(bool, cells)):
            columns.append(cells)  # it holds mostly words
        else:
            columns.append(pd.DataFrame(rows).add_prefix(str(name)))
    return pd.concat(columns, axis=1)


def _numbers_in(cell: str) -> dict[str, Any]:
    """Return the numbers in a cell and any remark after them, by the ending of their column's name."""
    figures, _, remark = re.sub(r"(?<=[\d\]%]) (\([^()]*\))$", r"; \1", cell).partition("; ")
    parts = [FIGURE.fullmatch(part) for part in " ".join(figures.replace("−", "-").split()).split(" / ")]
    if not all(parts):
        return {" note": cell} if cell else {}
    row: dict[str, Any] = {}
    for place, part in enumerate(filter(None, parts), 1):
        for ending, text in zip(("", " sd", " low", " high"), part.groups(), strict=True):
            if text:
                row[(f" {place}" if len(parts) > 1 else "") + ending] = float(text.replace(",", ""))
    return row | ({" note": remark} if remark else {})


def _slug(text: str) -> str:
    """Return the first words of a heading in a form fit for an anchor or a file name."""
    return "-".join(re.findall("[a-z0-9]+", text.lower().replace("'", ""))[:7])[:60] or "part"


def _unused(name: str, taken: Container[str]) -> str:
    return next(new for n in count(1) if (new := name if n == 1 else f"{name}-{n}") not in taken)


def latex_table(table: pd.DataFrame, caption: str, bold: Iterable[Sequence[int]] = ()) -> str:
    """Return a table of text as a float for pdfLaTeX, which needs the packages booktabs and graphicx.

    `bold` lists the row and column of each cell that is set in bold.
    """

    def line(cells: list[str]) -> str:
        # The braces keep a leading [ or * from being read as part of the line break before it.
        return "{}" + " & ".join(cells) + r" \\"

    rows = table.map(_latex_text).to_numpy().tolist()
    for row, column in bold:
        rows[row][column] = rf"\textbf{{{rows[row][column]}}}"
    widths = [max(map(len, table.iloc[:, column])) for column in range(table.shape[1])]
    long = sum(width for width in widths if width > LONG_CELL)
    columns = "".join(
        f"p{{{0.7 * width / long:.2f}\\linewidth}}" if width > LONG_CELL else "l" for width in widths
    )
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{_latex_text(caption.strip())}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrunk only if too wide
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line([_latex_text(name) for name in table.columns]),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    return text.translate(str.maketrans(LATEX_ESCAPES))


def run_page(notebook: Path, title: str) -> str | None:
    """Return a run's executed notebook as a page, or None if the file is missing or was cut short."""
    try:
        content = json.loads(notebook.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    exporter = _exporter()
    import nbformat

    cells, _ = exporter.from_notebook_node(nbformat.v4.to_notebook(hide_paths(content, content["metadata"])))
    return html_text("run.html", name=title, cells=Markup(cells))


@cache
def _exporter() -> Any:
    skip_slow_grammar()
    from nbconvert import HTMLExporter
    from traitlets.config import Config

    config = {
        # No JavaScript output or widget is shown.
        "NbConvertBase": {"display_data_priority": ["text/html", "text/markdown", "image/png", "text/plain"]},
        "CoalesceStreamsPreprocessor": {"enabled": True},  # keeps only the last state of a progress bar
        "TagRemovePreprocessor": {"remove_cell_tags": ["papermill-error-cell-tag"]},
        "CSSHTMLHeaderPreprocessor": {"enabled": False},
    }
    return HTMLExporter(
        Config(config),
        template_name="basic",
        raw_template=CELLS_TEMPLATE,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
