import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wrlib.search.iiif.manifests import parse_document, picture_of, read_manuscript, text_of
from wrlib.search.iiif.records import page_files

HOST = "https://library.invalid"
V1 = "http://library.stanford.edu/iiif/image-api/1.1/compliance.html#level2"
V2 = "http://iiif.io/api/image/2/level{}.json".format
V3 = {"type": "ImageService3", "profile": "level1"}
SIZES = [{"width": w, "height": w * 3 // 2} for w in (500, 2400, 3000)]


def image(name):
    return {"id": f"{HOST}/{name}", "type": "Image"}


def read(*bodies, motivation="painting", **more):
    items = [{"items": [{"items": [{"motivation": motivation, "body": body}]}]} for body in bodies]
    return read_manuscript({"type": "Manifest", "items": items} | more, "here")


@pytest.mark.parametrize(
    ("service", "side", "expected"),
    [
        ({"profile": V1}, 3000, "2000,/0/native"),
        ({"profile": V1, "@context": "http://iiif.io/api/image/2/context.json"}, None, "full/0/default"),
        ({"profile": V2(1)}, 3000, "2000,/0/default"),
        ({"profile": V2(2)}, 9000, "full/0/default"),
        ({"profile": V2(0)}, 3000, "full/0/default"),
        ({"profile": V2(0), "sizes": SIZES}, 3000, "2400,/0/default"),
        ({"profile": V2(0), "sizes": SIZES}, 5000, "full/0/default"),
        ({"profile": [V2(0), {"maxWidth": 1000}], "sizes": SIZES}, 3000, "500,/0/default"),
        ({"profile": [V2(1), {"maxWidth": 1500}]}, None, "1000,/0/default"),
        (V3, None, "max/0/default"),
        (V3 | {"width": "800", "height": "1200"}, 3000, "max/0/default"),
        (V3 | {"maxArea": 1_500_000}, 3000, "1000,/0/default"),
        (V3 | {"maxArea": 1_503_002}, 3000, "1000,/0/default"),  # 1001 × 1502 would be too large
        (V3 | {"maxWidth": 900, "maxHeight": 9000}, 3000, "900,/0/default"),
        (V3 | {"profile": "level0", "sizes": SIZES}, 3000, "2400,3600/0/default"),
    ],
)
def test_an_address_asks_only_for_what_the_service_promises(service, side, expected):
    login = {"id": f"{HOST}/login", "type": "AuthCookieService1"}
    body = image("thumbnail.jpg") | {"service": [login, {"id": f"{HOST}/s/"} | service]}
    picture = picture_of(body, {"width": 4000, "height": 6000})
    assert picture.address(side or math.inf) == f"{HOST}/s/full/{expected}.jpg"


@pytest.mark.parametrize(("level", "size"), [(1, "full"), (2, "!3000,3000")])
def test_an_image_of_unknown_size(level, size):
    picture = picture_of({"service": {"@id": HOST, "profile": V2(level)}}, {"width": 0, "height": 0})
    assert picture.address(3000) == f"{HOST}/full/{size}/0/default.jpg"


@pytest.mark.parametrize("motivation", ["painting", "sc:Painting", ["painting"], "", None])
def test_choices_details_and_canvases_with_no_image_or_several(motivation):
    manuscript = read(
        {"type": "Choice", "items": [image("a.jpg"), image("x-ray.jpg")]},
        {"@type": "oa:Choice", "default": "rdf:nil", "item": [image("b.png")]},
        {"type": "SpecificResource", "source": image("c.php")},
        {"id": f"{HOST}/song.mp3", "type": "Sound"},
        [image("d.jpg"), image("e.jpg"), {"id": "file:///scan.jpg", "type": "Image"}],
        motivation=motivation,
    )
    found = {name: picture.source.removeprefix(HOST) for name, _, picture in page_files(manuscript)}
    names = ["0001.jpg", "0002.png", "0003.jpg", "0005_1.jpg", "0005_2.jpg"]
    assert found == dict(zip(names, ["/a.jpg", "/b.png", "/c.php", "/d.jpg", "/e.jpg"], strict=True))


@pytest.mark.parametrize(
    "label",
    [
        " f.\x1b1r\n",
        ["f. 1r", "other"],
        {"@value": "<b>f.</b>&nbsp;1r"},
        [{"@language": "de", "@value": "Bl. 1r"}, {"@language": "en", "@value": "f. 1r"}],
        {"none": ["f. 1r"]},
        {"de": ["Bl. 1r"], "en": ["f. 1r"]},
    ],
)
def test_labels_in_every_shape(label):
    assert text_of(label) == "f. 1r"


def test_shelfmark_link_and_rights():
    terms = {"label": {"en": ["Terms"]}, "value": {"en": [f'<a href="{HOST}/terms">Ask first</a>']}}
    manuscript = read(
        image("a"),
        label="Psalter",
        metadata=[{"label": {"de": ["Signatur"]}, "value": "Cod. 5"}],
        homepage=["javascript:alert(1)", {"id": f"{HOST}/a.pdf", "format": "application/pdf"}, f"{HOST}/5"],
        requiredStatement=terms,
    )
    assert (manuscript.shelfmark, manuscript.canvases[0].link) == ("Cod. 5", f"{HOST}/5")
    assert manuscript.rights == ["Terms: Ask first", f"Terms: {HOST}/terms"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_an_editor(encoding):
    assert parse_document('{"type": "Manifest", "label": "é"}'.encode(encoding), "here")["label"] == "é"


KEYS = "id type label service profile width height sizes items default source metadata homepage @value"
ANY = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 7, 1e400, "", "Image", "Choice", "level1", HOST, "http://[", "\ud800"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
)


@given(ANY, ANY)
def test_values_of_the_wrong_shape_count_as_absent(body, other):
    more = dict.fromkeys(("label", "metadata", "homepage", "rights", "provider"), other)
    bodies = json.loads(json.dumps([body, image("a") | {"service": other}]))
    assert list(page_files(read(*bodies, **more)))
