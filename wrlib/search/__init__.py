"""Index a folder of scans with the dense retriever, and search it."""

from wrlib.search.index import Index, export_embeddings, open_index
from wrlib.search.indexing import update_index
from wrlib.search.queries import find_matches, query_pages, read_query

__all__ = [
    "Index",
    "export_embeddings",
    "find_matches",
    "open_index",
    "query_pages",
    "read_query",
    "update_index",
]
