from typing import NamedTuple

import numpy as np

from wrlib.data.ink import read_ink


class Writing(NamedTuple):
    ink: np.ndarray


def read_writing(page):
    return Writing(read_ink(page))
