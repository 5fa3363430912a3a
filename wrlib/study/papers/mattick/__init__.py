"""Mattick et al. (2024): learned patch aggregators for writer retrieval."""
