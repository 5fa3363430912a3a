"""Writer retrieval on historical handwriting."""
