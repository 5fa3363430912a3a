"""The name that has moved to `wrlib.datasets.official_sets`."""

from wrlib.datasets.official_sets import HISTORICAL_WI as PARTS  # noqa: F401
