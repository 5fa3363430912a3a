"""The shipped retriever, whole: from a scan to its embedding."""
