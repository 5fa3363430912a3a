"""What a fetch does when a server refuses, fails, or answers with something other than was asked for."""

import io
import math

import numpy as np
import pytest
from PIL import Image

from tests.search.iiif.books import WEB_PAGE, files, jpeg, marks, page
from wrlib.search.iiif.fetching import fetch_manifest

INFO = {"width": 4000, "height": 6000}


def plain(size):
    Image.new("L", size, 200).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def long_book(library, length):
    """Publish a book whose pages have 200 × 300 pixels at the size 300."""
    url = library.book(folios=["x"])
    (canvas,) = (canvases := library.answers["/a"]["sequences"][0]["canvases"])
    image = canvas["images"][0]["resource"]
    services = (image["service"] | {"@id": f"{library.url}/a/{n + 1}"} for n in range(length))
    canvases[:] = [{"images": [{"resource": image | {"service": service}}]} for service in services]
    library.answers |= {page(n + 1, size="200,"): jpeg(f"a{n + 1}", (200, 300)) for n in range(length)}
    return url


@pytest.mark.parametrize(
    "wrong", [403, 401, 400, jpeg("thumbnail", (60, 90)), jpeg("crop", (3000, 3000))], ids=range(5)
)
@pytest.mark.parametrize(
    "route", [page(2, size="full"), page(2, size="max"), "/thumbnail", page(2, size="666,")]
)
def test_a_page_comes_by_another_route(library, tmp_path, wrong, route):
    url = library.book()
    library.answers |= {page(2): wrong, "/a/2/info.json": INFO, route: jpeg("right", (666, 1000))}
    summary = fetch_manifest(url, tmp_path)
    assert summary.complete and list(marks(tmp_path).values()) == ["a1", "right", "a3"]
    assert "0002_1v.jpg: 1000 pixels" in summary.notes[0]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(jpeg("", (60, 90)), "only a thumbnail"), (403, "refuses"), ((302, {"Location": "/login"}), "refuses")],
    ids=range(3),
)
def test_a_page_without_another_route_is_named(library, tmp_path, answer, cause):
    url = library.book()
    library.answers |= {page(2): answer, "/thumbnail": WEB_PAGE, "/login": WEB_PAGE}
    (missing,) = fetch_manifest(url, tmp_path).missing
    assert "page 2 (1v)" in missing and cause in missing and list(marks(tmp_path).values()) == ["a1", "a3"]


def test_a_server_that_shrinks_every_page_is_searched_only_once(library, tmp_path):
    url = library.book()
    library.answers |= {page(n): jpeg(f"{n}", (800, 1200)) for n in (1, 2, 3)}
    assert "3 page(s)" in fetch_manifest(url, tmp_path).notes[0]
    assert library.asked[-2:] == [page(2), page(3)]


def test_a_placeholder_is_kept_for_no_page(library, tmp_path):
    url = library.book(folios="wxyz")
    library.answers |= {page(n): plain((2000, 3000)) for n in (1, 3, 4)} | {
        page(1, size="full"): jpeg("right")
    }
    for _ in range(2):
        summary = fetch_manifest(url, tmp_path)
        assert list(marks(tmp_path).values()) == ["right", "a2"]
        assert len(summary.missing) == 2 and all("placeholder" in line for line in summary.missing)


def test_a_copy_of_another_page_is_named_unless_the_manifest_repeats_the_image(library, tmp_path):
    url = library.book()
    library.answers[page(3)] = library.answers[page(1)]
    (canvases := library.answers["/a"]["sequences"][0]["canvases"]).append(canvases[1])
    (missing,) = fetch_manifest(url, tmp_path).missing
    assert "page 3" in missing and "0001_1r.jpg" in missing
    assert list(marks(tmp_path).values()) == ["a1", "a2", "a2"]


@pytest.mark.parametrize("closed", [range(1, 5), range(20, 70), range(60, 101), range(1, 101, 2)])
def test_all_that_is_open_arrives_around_closed_pages(library, tmp_path, closed):
    url = long_book(library, 100)
    library.answers |= {page(n, size="200,"): 403 for n in closed}
    summary = fetch_manifest(url, tmp_path, size=300)
    assert list(marks(tmp_path).values()) == [f"a{n}" for n in range(1, 101) if n not in closed]
    assert f"page {closed[0]}:" in summary.missing[0] and not summary.stopped


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_closed_book_costs_few_requests_and_the_collection_goes_on(library, tmp_path, status):
    members = [long_book(library, 300), library.publish("closed", 403), library.book("b")]
    library.answers = {path: answer for path, answer in library.answers.items() if not path.startswith("/a/")}
    library.otherwise = lambda path: status
    summary = fetch_manifest(library.publish("all", {"type": "Collection", "items": members}), tmp_path)
    assert list(marks(tmp_path).values()) == ["b1", "b2", "b3"] and len(library.asked) < 70
    assert "page 132 to page 258: skipped" in str(summary) and "/closed" in summary.missing[-1]


def test_a_library_that_refuses_every_manuscript_ends_the_fetch(library, tmp_path):
    url = library.publish(
        "all", {"type": "Collection", "items": [library.publish(n, 403) for n in range(50)]}
    )
    assert "10 manuscripts in a row" in fetch_manifest(url, tmp_path).stopped and len(library.asked) == 11


@pytest.mark.parametrize("status", [502, 504])
def test_a_failing_server_gets_pauses_and_a_few_tries(library, tmp_path, sleeps, status):
    url = long_book(library, 100)
    library.answers |= {page(n, size="200,"): status for n in range(3, 101)}
    library.answers[page(2, size="200,")] = [status, jpeg("late", (200, 300))]
    summary = fetch_manifest(url, tmp_path, size=300)
    assert "3 in a row" in summary.stopped and len(files(tmp_path)) == 2 and sleeps == [1] + [1, 2, 4] * 3
    assert len(library.asked) == 17 and not any("/full/full" in path for path in library.asked)


def test_info_json_may_redirect_to_a_public_version(library, tmp_path):
    url, public = library.book(folios="xy"), {"width": 1000, "height": 1500}
    library.otherwise = lambda path: 401
    for n in (1, 2):
        library.answers[page(n)] = 401
        library.answers[f"/a/{n}/info.json"] = (302, {"Location": f"/public/{n}/info.json"})
        library.answers[f"/public/{n}/info.json"] = public | {"@id": f"{library.url}/tier/{n}"}
        library.answers[page(n, "tier", "full")] = jpeg(f"public {n}", (1000, 1500))
    assert fetch_manifest(url, tmp_path).complete
    assert list(marks(tmp_path).values()) == ["public 1", "public 2"]


@pytest.mark.parametrize(("version", "size", "factor"), [(2, None, 1), (3, 500, 2)])
def test_a_service_with_only_tiles(library, tmp_path, version, size, factor):
    url = library.book(folios="x")
    scan = Image.radial_gradient("L").resize((701, 1001))
    library.answers["/a/1/info.json"] = {
        "@context": f"http://iiif.io/api/image/{version}/context.json",
        "profile": "level0",
        "width": 701,
        "height": 1001,
        "tiles": [{"width": 256, "scaleFactors": [1, 2, 4]}],
    }
    for left in range(0, 701, 256 * factor):
        for top in range(0, 1001, 256 * factor):
            width, height = min(256 * factor, 701 - left), min(256 * factor, 1001 - top)
            scan.crop((left, top, left + width, top + height)).reduce(factor).save(
                tile := io.BytesIO(), "JPEG"
            )
            asked = f"{math.ceil(width / factor)},{math.ceil(height / factor) if version == 3 else ''}"
            library.answers[f"/a/1/{left},{top},{width},{height}/{asked}/0/default.jpg"] = tile.getvalue()
    (path,) = fetch_manifest(url, tmp_path, size).downloaded
    assert np.abs(np.array(Image.open(path).convert("L"), int) - scan.reduce(factor)).max() < 8


def test_a_copy_of_another_page_is_not_kept_at_another_size(library, tmp_path):
    url = library.book()
    library.answers |= {page(3): library.answers[page(1)], page(3, size="full"): jpeg("a1", (4000, 6000))}
    (missing,) = fetch_manifest(url, tmp_path).missing
    assert "page 3" in missing and list(marks(tmp_path).values()) == ["a1", "a2"]


def test_a_plain_file_of_another_shape_than_the_manifest_states_is_named(library, tmp_path):
    url = library.book()
    resource = library.answers["/a"]["sequences"][0]["canvases"][1]["images"][0]["resource"]
    resource |= {"@id": library.publish("logo", jpeg("logo", (6000, 2000))), "service": None}
    (note,) = fetch_manifest(url, tmp_path).notes
    assert "(0002_1v.jpg) have another shape" in note
