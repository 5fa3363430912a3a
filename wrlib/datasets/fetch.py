"""The data sets that `wrlib fetch` can download."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from wrlib.datasets.benchmark_sets import LONGEST_SIDES, fetch_benchmark_set
from wrlib.datasets.clamm import fetch_clamm
from wrlib.datasets.hands import fetch_hands
from wrlib.datasets.hisdb import fetch_hisdb
from wrlib.datasets.historical_wi import fetch_historical_wi
from wrlib.datasets.kmnist import fetch_kmnist
from wrlib.datasets.whole_scans import fetch_whole_scans
from wrlib.io.download import data_root

# name -> a function that takes the folder of data sets, and returns the set's own folder
FETCHERS: dict[str, Callable[[Path], Path]] = {
    "hands": fetch_hands,
    "whole-scans": fetch_whole_scans,
    **{name: partial(fetch_benchmark_set, name) for name in LONGEST_SIDES},
    "historical-wi": fetch_historical_wi,
    "historical-wi-colour": partial(fetch_historical_wi, colour=True),
    "kmnist": fetch_kmnist,
    "clamm": fetch_clamm,
    "hisdb": fetch_hisdb,
}


def fetch(name: str, to: Path | None = None) -> Path:
    """Download what is missing of a data set into `to`, by default the folder that studies read."""
    if name not in FETCHERS:
        raise ValueError(f"cannot fetch {name!r}; the data sets are {', '.join(FETCHERS)}")
    root = Path(to).expanduser() if to else data_root()
    folder = FETCHERS[name](root)
    hint = (
        "" if root.resolve() == data_root().resolve() else f"; set WRLIB_DATA to {root.resolve()} to use it"
    )
    print(f"{name} is in {folder}{hint}")
    return folder
