"""A whole library: an index that stays on disk, and indexing on a cluster."""
