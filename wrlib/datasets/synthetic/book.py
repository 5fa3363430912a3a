"""The names that have moved to `wrlib.datasets.synthetic.sets`."""

from wrlib.datasets.synthetic.sets import BOOK_FOLIOS as FOLIOS  # noqa: F401
from wrlib.datasets.synthetic.sets import BOOK_HANDS as HANDS  # noqa: F401
from wrlib.datasets.synthetic.sets import BOOK_MARGIN as MARGIN  # noqa: F401
from wrlib.datasets.synthetic.sets import CHANGE_AT_LINE, synthetic_book  # noqa: F401
