"""Named data sets, a module for each source."""
