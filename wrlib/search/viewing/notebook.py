"""What the notebooks `search`, `group` and `compare` share: their index, and these pages inside a notebook."""

import hashlib
import html
from pathlib import Path

import pandas as pd
from IPython.display import display_html

from wrlib.search import Index, open_index, update_index


def results_folder(scans: Path, out: str, demo: str = "") -> Path:
    """`out`, or else a subfolder of `runs/search` that belongs to these scans, or to the `demo` of this name."""
    name = demo or f"{scans.name}-{hashlib.sha256(bytes(scans)).hexdigest()[:8]}"
    return Path(out or Path("runs", "search", name)).expanduser().resolve()


def current_index(scans: Path, kept: Path, labels: str, prune: bool, is_demo: bool, device: str) -> Index:
    """Bring the index in `kept` up to date, and open it. A demo's follows the synthetic pages and shipped model."""
    print(f"The index and the results are kept in {kept}")
    catalogue = Path(labels).expanduser() if labels else None
    update = update_index(
        scans, kept / "index", None, catalogue, prune=prune or is_demo, upgrade=is_demo, device=device
    )
    print(update, *(f"left out {name}: {cause}" for name, cause in update.left_out.items()), sep="\n")
    return open_index(kept / "index", device=device)


def show_table(table: pd.DataFrame) -> None:
    """With no name cut short, and none taken for a formula."""
    shown = table.astype(object).fillna("").to_html(index=False, classes="tex2jax_ignore mathjax_ignore")
    display_html(shown, raw=True)


def show_page(path: Path | str) -> None:
    """In a frame that holds the whole file, since Jupyter lets a linked page neither keep nor download anything."""
    content = html.escape(Path(path).read_text(encoding="utf-8"))
    style = "width: 100%; height: 85vh; border: 1px solid #ccc; background: #fff"
    title = html.escape(Path(path).name)
    display_html(
        f'<iframe title="{title}" style="{style}" allow="clipboard-write" srcdoc="{content}"></iframe>',
        raw=True,
    )
