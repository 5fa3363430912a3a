"""Interpret manifests and collections under versions 2 and 3 of the IIIF Presentation API, without the network."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from wrlib.search.iiif.images import Picture, picture_of
from wrlib.search.iiif.values import Node, address_of, kind_of, listed, nodes, text_of, texts

MOST_IMAGES = 20_000  # in one manifest
LONGEST_CELL = 300  # characters of a shelfmark or folio in labels.csv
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
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{address}: not JSON, so not a IIIF manifest ({error})") from None
    if isinstance(document, dict) and (is_collection(document) or _is_manifest(document)):
        return document
    if isinstance(document, dict) and "api/image" in str(document.get("@context")):
        raise ValueError(
            f"{address}: describes a single image; give the address of the manuscript's manifest"
        )
    raise ValueError(f"{address}: JSON, but not a IIIF manifest or collection")


def is_web_page(content: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*<", content)) and bool(
        re.search(rb"<(!doctype html|html|head|body|script|title|div|p|h1)\b", content[:4096], re.I)
    )


def is_collection(document: Node) -> bool:
    return kind_of(document) in ("collection", "collectionpage")


def members_of(collection: Node) -> list[Any]:
    """Return a collection's manifests and inner collections, then its further pages, as nodes or addresses."""
    keys = ("items", "members", "collections", "manifests", "first", "next")
    return [member for key in keys for member in listed(collection.get(key))]


def is_embedded(member: Any) -> bool:
    """Whether a collection holds all of this member, so that it need not be requested.

    A manifest that has an address is always requested, because the collection may hold only an excerpt of it.
    """
    if not isinstance(member, dict) or not (member.get("sequences") or members_of(member)):
        return False
    return is_collection(member) or not address_of(member)


def read_manuscript(manifest: Node, address: str) -> Manuscript:
    """Interpret a manifest. Raise a ValueError that names `address` if it has no images or too many."""
    try:
        return _manuscript(manifest, address)
    except RecursionError:
        raise ValueError(f"{address}: the manifest is nested too deeply") from None


def rights_within(value: Any) -> list[str]:
    """Return the statements of rights at any depth, such as on a manifest, a canvas, an image or its service."""
    lines: list[str] = []
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            lines += rights_of(value)
            waiting.extend(reversed(value.values()))
        elif isinstance(value, list):
            waiting.extend(reversed(value))
    return list(dict.fromkeys(lines))


def _is_manifest(document: Node) -> bool:
    return kind_of(document) == "manifest" or "sequences" in document


def _manuscript(manifest: Node, address: str) -> Manuscript:
    home = _viewer(manifest)
    canvases = [
        Canvas(number, _id(canvas), _cell(canvas.get("label")), _viewer(canvas) or home, _pictures(canvas))
        for number, canvas in enumerate(_canvases(manifest), 1)
    ]
    pictures = [picture for canvas in canvases for picture in canvas.pictures]
    if not pictures:
        raise ValueError(f"{address}: the manifest names no images with an http(s) address")
    if len(pictures) > MOST_IMAGES:
        raise ValueError(f"{address}: the manifest has more than {MOST_IMAGES:,} images")
    marks = [_cell(entry.get("value")) for entry in _metadata(manifest, SHELFMARK.fullmatch)]
    shelfmark = next(filter(None, marks), "") or _cell(manifest.get("label")) or address
    return Manuscript(address_of(manifest), shelfmark, rights_within(manifest), canvases)


def _canvases(manifest: Node) -> list[Node]:
    """Return the canvases of the first sequence, then those of further sequences that bring new images.

    A further sequence may be another order of the same leaves, or may have leaves of its own.
    """
    first, *further = nodes(manifest.get("sequences")) or [{"canvases": manifest.get("items")}]
    canvases = nodes(first.get("canvases"))
    seen = {picture.source for canvas in canvases for picture in _pictures(canvas)}
    for sequence in further:
        for canvas in nodes(sequence.get("canvases")):
            if new := {picture.source for picture in _pictures(canvas)} - seen:
                canvases.append(canvas)
                seen |= new
    return canvases


def _id(canvas: Node) -> str:
    """Return a canvas's id, which is only compared and so need not be a valid address."""
    return text_of(canvas.get("id") or canvas.get("@id"))


def _cell(label: Any) -> str:
    text = text_of(label)[:LONGEST_CELL]
    return text if any(map(str.isalnum, text)) else ""  # libraries write a dash where there is no label


def _pictures(canvas: Node) -> list[Picture]:
    """Return the images painted on a canvas. Each is whole, even if the canvas shows only a detail of it."""
    in_pages = [item for page in nodes(canvas.get("items")) for item in nodes(page.get("items"))]
    pictures = [
        picture_of(image, canvas)
        for annotation in nodes(canvas.get("images")) + in_pages
        if "painting" in str(annotation.get("motivation") or "painting").lower()
        for image in _images(annotation.get("resource") or annotation.get("body"))
    ]
    return list({picture.source: picture for picture in pictures if picture}.values())


def _images(bodies: Any) -> Iterator[Node]:
    """Yield the images in an annotation's body. Of alternatives, such as an ultraviolet one, take the default."""
    for body in listed(bodies):
        body = body if isinstance(body, dict) else {"id": body}
        kind = kind_of(body)
        if kind == "choice" or "default" in body:
            options = [option for key in ("default", "items", "item") for option in listed(body.get(key))]
            yield from [image for image in _images(options) if picture_of(image, {})][:1]
        elif kind == "specificresource":
            yield from _images(body.get("source") or body.get("full"))
        elif "image" in kind or (not kind and str(body.get("format", "image")).startswith("image")):
            yield body


def _viewer(node: Node) -> str:
    """Return the address of the web page that shows a manifest or a canvas, or ""."""
    for key, assumed in (("homepage", "html"), ("related", "html"), ("rendering", "")):
        for link in listed(node.get(key)):
            form = link.get("format", assumed) if isinstance(link, dict) else assumed
            if "html" in str(form) and address_of(link):
                return address_of(link)
    return ""


def _metadata(node: Node, wanted: Callable[[str], object]) -> list[Node]:
    """Return the metadata entries that have a `wanted` label in any language."""
    return [entry for entry in nodes(node.get("metadata")) if any(map(wanted, texts(entry.get("label"))))]


def rights_of(node: Node) -> Iterator[str]:
    """Yield the statements of rights on the node itself, each as "Heading: text"."""
    stated = [(key.title(), node.get(key)) for key in ("rights", "license", "attribution")]
    stated += [("Provider", provider.get("label")) for provider in nodes(node.get("provider"))]
    for entry in nodes(node.get("requiredStatement")) + _metadata(node, RIGHTS.search):
        stated.append((text_of(entry.get("label")) or "Statement", entry.get("value")))
    for heading, value in stated:
        # A licence is often only the target of a link.
        targets = re.findall(r"""href=\\*["'](https?://[^"'\\\s]+)""", str(value))
        yield from (f"{heading}: {text}" for text in texts(value) + targets)
