import shutil

import pytest
from PIL import Image

from wrlib.pages.collections import list_pages
from wrlib.search.index import open_index
from wrlib.search.indexing import update_index
from wrlib.search.queries import find_matches, query_pages, read_query

HANDS_OF_THE_SCANS = {"250", "153", "26", "116"}


@pytest.fixture(scope="module")
def collection(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real") / "pages"
    folder.mkdir()
    for crop in sorted((real_data / "hands/grey/test").glob("*-1.*"))[::2]:
        if crop.name.split("-")[0] not in HANDS_OF_THE_SCANS:
            shutil.copy(crop, folder)
    return folder


@pytest.fixture(scope="module")
def scans_index(real_data, tmp_path_factory):
    update_index(real_data / "scans", index := tmp_path_factory.mktemp("scans") / "index")
    return open_index(index)


@pytest.mark.parametrize("altered", [None, 0])
def test_whole_scans_find_their_manuscript_first(real_data, collection, altered):
    """With `altered`, that page of each manuscript is halved in size, and the next is made grey."""
    queries = []
    for manuscript in (real_data / "scans").iterdir():
        (collection / manuscript.name).mkdir(exist_ok=True)
        for number, scan in enumerate(sorted(manuscript.glob("*.jp*g"))):
            queries.append(shutil.copyfile(scan, collection / manuscript.name / scan.name))
            if number == altered:
                Image.open(scan).reduce(2).save(queries[-1])
            elif altered is not None and number == (altered + 1) % 3:
                Image.open(scan).convert("L").save(queries[-1])
    update_index(collection, collection.with_name("index"))
    index = open_index(collection.with_name("index"))
    assert len(queries) == 12 and len(index.pages) > 50
    for query in queries:
        matches = find_matches(index, read_query(index, query_pages(query)), top=3).matches
        is_fellow = [match.page.path.parent.name == query.parent.name for match in matches]
        # The page of Arsenal 3525 that has a miniature can fall behind a crop in a very similar hand.
        assert is_fellow[0] and sum(is_fellow) == 2 and (is_fellow[1] or "3525" in query.parent.name), query


@pytest.mark.parametrize(
    ("case", "region", "manuscript"),
    [
        ("clean-two-tone", None, "130"),
        ("sideways", None, "3525"),
        ("gloss-region", (1080, 400, 410, 500), "130"),
    ],
)
def test_hard_cases_find_their_manuscript(real_data, scans_index, case, region, manuscript):
    (page,) = list_pages(real_data / "hard-cases/scans" / case)
    best = find_matches(scans_index, read_query(scans_index, [page], region), top=1).matches[0]
    assert manuscript in best.page.path.parent.name
