"""Pages on which a reader judges for herself. They share one design: see `wrlib/templates/viewer`."""
