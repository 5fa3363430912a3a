import csv

import numpy as np

from wrlib.datasets import hands
from wrlib.datasets.fetch import fetch
from wrlib.pages.scans import read_scan


def test_hands_are_cut_as_the_benchmark_has_them(real_data, server, root, monkeypatch):
    scans = {f"{path.parent.name}/{path.name}": path for path in (real_data / "scans").glob("*/*.jp*g")}
    with hands.CROP_LIST.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if "/".join(row["source_path"].split("/")[-2:]) in scans]
    assert len(rows) >= 9
    for row in rows:
        scan = scans["/".join(row["source_path"].split("/")[-2:])]
        server.serve(f"{row['source_repo']}/raw/{row['commit']}/{row['source_path']}", scan.read_bytes())
    monkeypatch.setenv("WRLIB_GITHUB_URL", server.url)
    monkeypatch.setattr(hands, "_crop_list", lambda: rows)
    cut = list(fetch("hands").glob("*/test/*"))
    assert len(cut) == 3 * len(rows)
    for path in cut:
        ours, theirs = read_scan(path), read_scan(real_data / path.relative_to(root))
        assert np.abs(ours.astype(int) - theirs).mean() < 1, path


def test_no_hand_is_in_two_splits_of_the_dating_task(real_data):
    splits = hands.hands_by_century(real_data)
    writers = [{page.writer for page in split} for split in splits.values()]
    assert sum(map(len, writers)) == len(set.union(*writers))
    assert all(len(set(split.values())) == 6 for split in splits.values())
