"""Download manuscripts from libraries that publish them through IIIF."""
