"""Writer retrieval on historical handwriting."""

__version__ = "0.1.0"
