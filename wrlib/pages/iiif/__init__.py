"""Download manuscripts from libraries that publish them through IIIF."""

from wrlib.pages.iiif.fetching import FetchSummary, fetch_manifest

__all__ = ["FetchSummary", "fetch_manifest"]
