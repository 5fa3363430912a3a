"""Helpers for the notebooks `search` and `group`: keep their shared index, and show results inside Jupyter."""

import hashlib
import html
from pathlib import Path

import pandas as pd
from IPython.display import display_html

from wrlib.io.files import user_path
from wrlib.search.index import Index, open_index
from wrlib.search.indexing import update_index


def results_folder(scans: Path, out: str, demo: str = "") -> Path:
    """Return `out`, or by default a subfolder of `runs/search` that is named after the `demo` or the scans."""
    name = demo or f"{scans.name}-{hashlib.sha256(bytes(scans)).hexdigest()[:8]}"
    return user_path(out or Path("runs", "search", name)).resolve()


def current_index(scans: Path, kept: Path, labels: str, prune: bool, is_demo: bool, device: str) -> Index:
    """Bring the index in the results folder `kept` up to date, and open it.

    A demo's index is pruned and upgraded without asking, since a new wrlib may draw other synthetic pages or
    ship another model.
    """
    print(f"The index and the results are kept in {kept}")
    catalogue = user_path(labels) if labels else None
    update = update_index(
        scans, kept / "index", None, catalogue, prune=prune or is_demo, upgrade=is_demo, device=device
    )
    print(update, *(f"left out {name}: {cause}" for name, cause in update.left_out.items()), sep="\n")
    return open_index(kept / "index", device=device)


def show_table(table: pd.DataFrame) -> None:
    """Show a table without shortening long names, and without letting MathJax read a `$` as a formula."""
    shown = table.astype(object).fillna("").to_html(index=False, classes="tex2jax_ignore mathjax_ignore")
    display_html(shown, raw=True)


def show_page(path: Path | str) -> None:
    """Show an HTML file in a frame.

    The file is embedded, because Jupyter does not let a linked page store decisions or download them.
    """
    content = html.escape(user_path(path).read_text(encoding="utf-8"))
    style = "width: 100%; height: 85vh; border: 1px solid #ccc; background: #fff"
    title = html.escape(Path(path).name)
    display_html(
        f'<iframe title="{title}" style="{style}" allow="clipboard-write" srcdoc="{content}"></iframe>',
        raw=True,
    )
