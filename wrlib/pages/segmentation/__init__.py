"""Lines and words in a page's ink, which is upright and has `SCRIPT_SIZE`."""
