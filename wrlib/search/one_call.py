"""Search an index with one image, in one call."""

from pathlib import Path

from wrlib.pages.writing import Rectangle
from wrlib.search.index import Index
from wrlib.search.queries import Answer, find_matches, query_pages, read_query


def search_index(index: Index, image: str | Path, top: int = 10, region: Rectangle | None = None) -> Answer:
    """The pages most like `image`. All the pages of a file make one query; FILE#3 is its third alone."""
    return find_matches(index, read_query(index, query_pages(image, index.folder), region), top)
