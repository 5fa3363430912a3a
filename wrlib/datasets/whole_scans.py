"""Whole scans with their ALTO files, on which the shipped networks are trained and the finder is tested.

`train` has pages of the training manuscripts of `hands`, and those of Copiste d'un jour. `test` has one page
of each test manuscript. The folder of a page is its hand.
"""

import csv
from pathlib import Path

from tqdm import tqdm

from wrlib.datasets.github import download_file

SCAN_LIST = Path(__file__).with_name("whole_scans.csv")


def fetch_whole_scans(root: Path) -> Path:
    """Download what is missing. The folder is `whole-scans.partial` until it has every page."""
    final = root / "whole-scans"
    folder = final if final.is_dir() else root / "whole-scans.partial"
    with SCAN_LIST.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in tqdm(rows, desc="whole-scans", unit="scan", disable=None):
        scan = folder / row["file"]
        download_file(row["repo"], row["commit"], row["layout"], scan.with_suffix(".xml"))
        download_file(row["repo"], row["commit"], row["path"], scan)
    return folder.rename(final)
