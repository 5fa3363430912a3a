"""The search tools: make a folder of scans searchable, and find the pages that one hand wrote.

    iiif/            download a manuscript from a library into a folder
    indexing.py      `wrlib index`, whose steps are changes.py, encoding.py and adapting.py
    store.py         the index on disk
    index.py         the index opened for searching, and the ranking of its pages
    queries.py       `wrlib search`: find the matches of query scans, and say how reliable they are
    results.py       the matches as text, CSV or HTML; destinations.py keeps them from overwriting other files
    hands/           `wrlib group` and `wrlib compare`
    viewing/         the HTML pages

Nothing is imported here, because `wrlib fetch` runs inside this package and should not wait for PyTorch.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    """Offer the public name `export_embeddings`, and import it only when it is used."""
    if name != "export_embeddings":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from wrlib.search.results import export_embeddings

    return export_embeddings
