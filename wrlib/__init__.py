"""Writer retrieval on historical handwriting."""

import sys

from wrlib.old_names import OldNames

__version__ = "0.1.0"

sys.meta_path.insert(0, OldNames())
