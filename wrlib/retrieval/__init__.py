"""From pages to descriptors, rankings and a searchable index."""
