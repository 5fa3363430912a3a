"""The name that has moved to `wrlib.datasets.synthetic.sets`."""

from wrlib.datasets.synthetic.sets import crossed_pages  # noqa: F401
