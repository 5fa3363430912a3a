"""A report's body, from the prose and outputs of its executed summary notebooks."""

import base64
import re
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from wrlib.io.outputs import csv_text
from wrlib.study.destinations import FILES_FOLDER
from wrlib.study.reporting.latex import latex_table
from wrlib.study.reporting.outputs import MARKDOWN, output_html

FORMATS = {"tex": "LaTeX", "csv": "CSV", "pdf": "PDF"}


class Heading(NamedTuple):
    level: int
    text: str
    anchor: str


@dataclass
class Body:
    headlines: list[Markup] = field(default_factory=list)  # what stands above the table of contents
    contents: list[Heading] = field(default_factory=list)
    blocks: list[Markup] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # each is named after the heading above it

    def add_notebook(self, cells: list[dict[str, Any]]) -> None:
        for cell in cells[1:]:  # the first cell introduces the notebook, not the findings
            if cell["cell_type"] == "markdown":
                self._add_prose("".join(cell["source"]))
            for output in cell.get("outputs", []):
                if "data" in output:
                    self._add_output(output["data"], output.get("metadata", {}).get("wrlib", {}))

    def _add_prose(self, text: str) -> None:
        tokens = MARKDOWN.parse(text)
        for token, inside in pairwise(tokens):
            if token.type == "heading_open":
                anchor = _unused(_slug(inside.content), {heading.anchor for heading in self.contents})
                token.attrSet("id", anchor)
                self.contents.append(Heading(int(token.tag[1]), inside.content.replace("`", ""), anchor))
        self.blocks.append(Markup(MARKDOWN.renderer.render(tokens, MARKDOWN.options, {})))

    def _add_output(self, data: dict[str, Any], notes: dict[str, Any]) -> None:
        """`notes` are those that `show` attaches."""
        title = self.contents[-1].text if self.contents else "Results"
        html = output_html(data, alt=f"Plot: {title}")
        if notes.get("headline"):
            self.headlines.append(html)
        elif "rows" in notes:
            table = pd.DataFrame(notes["rows"], columns=notes["columns"])
            title = notes["folded"] or title
            latex = latex_table(table, f"{title}. {notes['caption']}")
            links = self._keep(title, {"tex": latex.encode(), "csv": csv_text(table).encode()})
            end = Markup("</details>" if notes["folded"] else "")
            self.blocks.append(Markup(html.removesuffix(end)) + links + end)
        elif "application/pdf" in data:
            self.blocks.append(
                html + self._keep(title, {"pdf": base64.b64decode("".join(data["application/pdf"]))})
            )
        elif "text/markdown" in data:
            self._add_prose("".join(data["text/markdown"]))
        else:
            self.blocks.append(html)

    def _keep(self, title: str, contents: dict[str, bytes]) -> Markup:
        """Name the files, and link them."""
        stem = _unused(_slug(title), {name.rpartition(".")[0] for name in self.files})
        self.files |= {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        link = Markup('<a href="{}/{}.{}">{}</a>')
        links = (link.format(FILES_FOLDER, stem, suffix, FORMATS[suffix]) for suffix in contents)
        return Markup('<p class="files">{}</p>').format(Markup(" · ").join(links))


def _slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower().replace("'", ""))[:7])[:60] or "part"


def _unused(name: str, taken: Container[str]) -> str:
    return next(new for n in count(1) if (new := name if n == 1 else f"{name}-{n}") not in taken)
