"""Synthetic handwriting for demonstrations and tests: `handwriting` renders a page, and `sets` whole data sets."""
