"""Show one of these pages inside a notebook."""

import html
from pathlib import Path

from IPython.display import display_html


def show_page(path: Path | str) -> None:
    """In a frame that holds the whole file, since Jupyter lets a linked page neither keep nor download anything."""
    content = html.escape(Path(path).read_text(encoding="utf-8"))
    style = "width: 100%; height: 85vh; border: 1px solid #ccc; background: #fff"
    title = html.escape(Path(path).name)
    display_html(
        f'<iframe title="{title}" style="{style}" allow="clipboard-write" srcdoc="{content}"></iframe>',
        raw=True,
    )
