"""A notebook's prose and outputs as HTML that needs no script and no network."""

from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


def output_html(data: dict[str, Any], alt: str = "Plot") -> Markup:
    """The HTML, picture or Markdown of an output. It is empty for one that has only plain text."""
    if "text/html" in data:
        return Markup("".join(data["text/html"]))
    if "image/png" in data:
        return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
            alt, "".join(data["image/png"]).strip()
        )
    return Markup(MARKDOWN.render("".join(data.get("text/markdown", ""))))
