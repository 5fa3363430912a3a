"""Interpret manifests and collections (IIIF Presentation API 2 and 3) and image services, without the network.

Real documents depart from the specifications in many ways, so a value of the wrong shape counts as absent.
"""

import html
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from wrlib.search.iiif.images import Picture, Size

Node = dict[str, Any]  # a JSON object
MOST_IMAGES = 20_000  # the limit for one manifest
LONGEST_TEXT = 5000  # characters; a longer text is cut, and a longer address is ignored
LONGEST_CELL = 300  # characters; a longer shelfmark or folio is cut in labels.csv
# The labels of the metadata entries that hold a shelfmark, and of those that state rights.
SHELFMARK = re.compile(
    r"(shelf ?(mark|number)|class ?mark|call ?(number|no|nr)|cote|signatu(u?r|ra)|sygnatura|segnatura)\W*",
    re.I,
)
RIGHTS = re.compile(r"right|licen[cs]|lizenz|terms of use|attribution|droits|\brechte?\b|diritti", re.I)


class Canvas(NamedTuple):
    """One view of a manuscript, which is usually one side of a leaf."""

    number: int  # its place in the manifest, from 1
    id: str  # may be empty, and some libraries repeat it
    folio: str  # the library's label, such as "12r"; may be empty
    link: str  # its page in the library's viewer, or the manuscript's; may be empty
    pictures: list[Picture]


class Manuscript(NamedTuple):
    """What wrlib needs of a manifest."""

    id: str  # may be empty, and some libraries give all their manifests the same one
    shelfmark: str
    rights: list[str]  # every statement of rights, one to a line
    canvases: list[Canvas]


def parse_document(content: bytes, address: str) -> Node:
    """Parse a manifest or a collection. For anything else, raise an error that says what was found."""
    if is_web_page(content):
        inner = [value for _, value in parse_qsl(re.sub("[?#]", "&", address)) if address_of(value)]
        advice = f"try {inner[0]}" if inner else 'look on it for a link named "IIIF" or "manifest"'
        raise ValueError(f"{address}: a web page, such as a viewer's, and not a IIIF manifest; {advice}")
    document = parse_json(content, address)
    if is_collection(document) or _kind(document) == "manifest" or "sequences" in document:
        return document
    if "api/image" in str(document.get("@context")):
        raise ValueError(f"{address}: describes a single image; give the address of the whole manifest")
    raise ValueError(f"{address}: JSON, but not a IIIF manifest or collection")


def parse_json(content: bytes, address: str) -> Node:
    """Return the JSON object, which is empty if the document is valid JSON of another shape."""
    try:
        return next(iter(nodes(json.loads(content))), {})
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{address}: not JSON, so not a IIIF document ({error})") from None


def is_web_page(content: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*<", content)) and bool(
        re.search(rb"<(!doctype html|html|head|body|script|title|div|p|h1)\b", content[:4096], re.I)
    )


def is_collection(document: Node) -> bool:
    return _kind(document) in ("collection", "collectionpage")


def members_of(collection: Node) -> list[Node]:
    """Return a collection's manifests and inner collections, then links to its next pages if it is paginated."""
    keys = ("items", "members", "collections", "manifests", "first", "next")
    return [member for key in keys for member in _links(collection.get(key))]


def is_embedded(member: Node) -> bool:
    """Whether a collection holds all of this member, so that it need not be requested.

    A manifest that has an address is always requested, because the collection may hold only an excerpt of it.
    """
    has_content = bool(member.get("sequences") or members_of(member))
    return has_content and (is_collection(member) or not address_of(member))


def read_manuscript(manifest: Node, address: str) -> Manuscript:
    """Interpret a manifest. Raise a ValueError that names `address` if it has no images or too many."""
    home = _viewer(manifest)
    canvases = [
        Canvas(number, text_of(_id(canvas)), _cell(canvas.get("label")), _viewer(canvas) or home, pictures)
        for number, (canvas, pictures) in enumerate(_canvases(manifest), 1)
    ]
    images = sum(len(canvas.pictures) for canvas in canvases)
    if not images:
        raise ValueError(f"{address}: the manifest names no images with an http(s) address")
    if images > MOST_IMAGES:
        raise ValueError(f"{address}: the manifest has more than {MOST_IMAGES:,} images")
    marks = [_cell(entry.get("value")) for entry in _metadata(manifest, SHELFMARK.fullmatch)]
    shelfmark = next(filter(None, marks), "") or _cell(manifest.get("label")) or address
    return Manuscript(address_of(manifest), shelfmark, list(rights_within(manifest)), canvases)


def _canvases(manifest: Node) -> Iterator[tuple[Node, list[Picture]]]:
    """Yield the canvases of the first sequence, then those of further sequences that bring new images.

    A further sequence may be another order of the same leaves, or may have leaves of its own.
    """
    sequences = nodes(manifest.get("sequences")) or [{"canvases": manifest.get("items")}]
    seen: set[str] = set()
    for sequence in sequences:
        for canvas in nodes(sequence.get("canvases")):
            pictures = _pictures(canvas)
            if sequence is sequences[0] or pictures.keys() - seen:
                yield canvas, list(pictures.values())
            seen |= pictures.keys()


def _pictures(canvas: Node) -> dict[str, Picture]:
    """Return the images painted on a canvas, by source. Each is whole, even if the canvas shows only a detail."""
    in_pages = [item for page in nodes(canvas.get("items")) for item in nodes(page.get("items"))]
    return {
        picture.source: picture
        for annotation in nodes(canvas.get("images")) + in_pages
        if "painting" in str(annotation.get("motivation") or "painting").lower()
        for picture in _painted(annotation.get("resource") or annotation.get("body"), canvas)
    }


def _painted(bodies: Any, canvas: Node) -> Iterator[Picture]:
    """Yield the images in an annotation's body.

    If there is a choice, such as between normal and ultraviolet light, take the default image.
    """
    for body in _links(bodies):
        kind = _kind(body)
        is_image = "image" in kind or (not kind and str(body.get("format", "image")).startswith("image"))
        if kind == "choice" or "default" in body:
            options = [option for key in ("default", "items", "item") for option in _listed(body.get(key))]
            yield from list(_painted(options, canvas))[:1]
        elif kind == "specificresource":
            yield from _painted(body.get("source") or body.get("full"), canvas)
        elif is_image and (picture := picture_of(body, canvas)):
            yield picture


def picture_of(image: Node, canvas: Node) -> Picture | None:
    """Read an image of a manifest. Its service is preferred, since its own address often gives only a thumbnail."""
    own_address = address_of(image)
    for service in _links(image.get("service")):
        says_nothing = not service.keys() & {"type", "@type", "@context", "profile"}
        if (address := address_of(service)) and (_version(service) or says_nothing):
            source, size = address.removesuffix("/info.json").rstrip("/"), size_of(image) or size_of(canvas)
            return described_by(service, Picture(source, 2, size=size or (0, 0), own_address=own_address))
    return Picture(own_address, size=size_of(image) or (0, 0)) if own_address else None


def described_by(service: Node, picture: Picture) -> Picture:
    """Update a picture with whatever its service states, in its entry in a manifest or in its info.json."""
    limits = {key: value for node in [service, *nodes(service.get("profile"))] for key, value in node.items()}
    tiles = next(iter(nodes(service.get("tiles"))), {})
    stated: dict[str, Any] = {
        "version": _version(service),
        "size": size_of(service),
        "ready_sizes": tuple(filter(None, map(size_of, nodes(service.get("sizes"))))),
        "max_width": _number(limits.get("maxWidth")),
        "max_height": _number(limits.get("maxHeight")) or _number(limits.get("maxWidth")),
        "max_area": _number(limits.get("maxArea")),
        "tile": size_of({"height": tiles.get("width")} | tiles),
        "tile_factors": tuple(filter(None, map(_number, _listed(tiles.get("scaleFactors"))))),
    }
    if level := re.search(r"level([012])", str(service.get("profile"))):
        picture = replace(picture, level=int(level[1]))
    return replace(picture, **{name: value for name, value in stated.items() if value})


def _version(service: Node) -> int:
    """Return a service's version of the Image API, or 0 for another kind of service, such as a login.

    The profile is read last, because servers of version 2 may still state the profile of 1.1.
    """
    for key in ("type", "@type", "@context", "profile"):
        said = str(service.get(key))
        if found := re.search(r"(?:ImageService|api/image/)([123])", said):
            return int(found[1])
        if "iiif/image-api" in said:
            return 1
    return 2 if re.fullmatch("level[012]", str(service.get("profile"))) else 0


def _viewer(node: Node) -> str:
    """Return the address of the web page that shows a manifest or a canvas, or ""."""
    for key, assumed in (("homepage", "html"), ("related", "html"), ("rendering", "")):
        for link in _links(node.get(key)):
            if "html" in str(link.get("format", assumed)) and address_of(link):
                return address_of(link)
    return ""


def rights_within(value: Any) -> Iterator[str]:
    """Yield the statements of rights at any depth, such as on a manifest, a canvas, an image or its service."""
    for node in nodes(value):
        yield from rights_of(node)
        for inner in node.values():
            yield from rights_within(inner)


def rights_of(node: Node) -> Iterator[str]:
    """Yield the statements of rights on the node itself, each as "Heading: text"."""
    stated = [(key.title(), node.get(key)) for key in ("rights", "license", "attribution")]
    stated += [("Provider", provider.get("label")) for provider in nodes(node.get("provider"))]
    for entry in nodes(node.get("requiredStatement")) + _metadata(node, RIGHTS.search):
        stated.append((text_of(entry.get("label")) or "Statement", entry.get("value")))
    for heading, value in stated:
        # A licence is often only the target of a link.
        targets = re.findall(r"""href=\\*["'](https?://[^"'\\\s]+)""", str(value))
        yield from (f"{heading}: {text}" for text in _texts(value) + targets)


def _metadata(node: Node, wanted: Callable[[str], object]) -> list[Node]:
    """Return the metadata entries that have a `wanted` label in any language."""
    return [entry for entry in nodes(node.get("metadata")) if any(map(wanted, _texts(entry.get("label"))))]


def _cell(label: Any) -> str:
    text = text_of(label)[:LONGEST_CELL]
    return text if any(map(str.isalnum, text)) else ""  # libraries write a dash where there is no label


def text_of(value: Any) -> str:
    """Return the English text of a label, or else its text in the first language given."""
    english = [n.get("@value") if n.get("@language") == "en" else n.get("en") for n in nodes(value)]
    return next(iter(_texts(english) or _texts(value)), "")


def _texts(value: Any) -> list[str]:
    """Return every wording of a label in all its languages, each as one line without HTML or control characters."""
    if isinstance(value, dict):
        return _texts(value["@value"] if "@value" in value else list(value.values()))
    if isinstance(value, list) or value is None:
        return [text for item in _listed(value) for text in _texts(item)]
    text = re.sub(r"</?(a|b|br|div|em|i|img|p|small|span|strong|su[bp])\b[^<>]*>", " ", str(value))
    words = re.findall(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", html.unescape(text)[:LONGEST_TEXT])
    return [" ".join(words)] if words else []


def address_of(value: Any) -> str:
    """Return the http(s) address of a node or a string, or "". A manifest can thus never name a local file."""
    address = str(_id(value) if isinstance(value, dict) else value).strip().replace(" ", "%20")
    try:
        parts = urlsplit(address)
    except ValueError:
        return ""
    is_web = parts.scheme in ("http", "https") and parts.hostname
    return address if is_web and address.isprintable() and len(address) <= LONGEST_TEXT else ""


def size_of(node: Node) -> Size | None:
    size = _number(node.get("width")), _number(node.get("height"))
    return size if all(size) else None


def _number(value: Any) -> int:
    """Return a number of pixels, which some libraries write in quotes, or 0 if there is none."""
    whole = re.fullmatch(r"(\d{1,15})(\.\d*)?", str(value))
    return int(whole[1]) if whole else 0


def _kind(node: Node) -> str:
    """Return the type in lower case and without its prefix, so that "sc:Manifest" gives "manifest"."""
    return "".join(_texts(node.get("type") or node.get("@type"))[:1]).rpartition(":")[2].lower()


def _id(node: Node) -> Any:
    return node.get("id") or node.get("@id")


def nodes(value: Any) -> list[Node]:
    return [item for item in _listed(value) if isinstance(item, dict)]


def _links(value: Any) -> list[Node]:
    """Return a property's values as nodes. A bare address stands for a node with that id."""
    return [item if isinstance(item, dict) else {"id": item} for item in _listed(value)]


def _listed(value: Any) -> list[Any]:
    """Return a property as a list. JSON-LD allows a single value in place of a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]
