"""The parts of `labels` and `labelling`: cells, headers, and which row names which page."""
