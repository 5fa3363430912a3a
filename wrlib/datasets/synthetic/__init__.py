"""Synthetic pages, for demonstrations and tests."""
