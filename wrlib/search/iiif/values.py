"""Read single values of a IIIF document, in whichever shape a library wrote them.

Real manifests depart from the specifications in many ways, so a value of the wrong shape counts as absent.
"""

import html
import re
import unicodedata
from typing import Any
from urllib.parse import urlsplit

Node = dict[str, Any]  # a JSON object
LONGEST_TEXT = 5000  # characters; longer texts are cut
LONGEST_ADDRESS = 4000  # characters; longer addresses are ignored


def listed(value: Any) -> list[Any]:
    """Return a property as a list. JSON-LD allows a single value in place of a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def nodes(value: Any) -> list[Node]:
    return [item for item in listed(value) if isinstance(item, dict)]


def kind_of(node: Node) -> str:
    """Return the type in lower case and without its prefix, so that "sc:Manifest" gives "manifest"."""
    return "".join(texts(node.get("type") or node.get("@type"))[:1]).rpartition(":")[2].lower()


def address_of(value: Any) -> str:
    """Return the http(s) address of a node or a string, or "". A manifest can thus never name a local file."""
    address = value.get("id") or value.get("@id") if isinstance(value, dict) else value
    if not isinstance(address, str) or len(address) > LONGEST_ADDRESS:
        return ""
    address = address.strip().replace(" ", "%20")
    try:
        parts = urlsplit(address)
    except ValueError:
        return ""
    return address if parts.scheme in ("http", "https") and parts.hostname and address.isprintable() else ""


def number_of(value: Any) -> int:
    """Return a number of pixels, which some libraries write in quotes, or 0 if there is none."""
    whole = re.fullmatch(r"(\d{1,15})(\.\d*)?", str(value))
    return int(whole[1]) if whole else 0


def size_of(node: Node) -> tuple[int, int] | None:
    width, height = number_of(node.get("width")), number_of(node.get("height"))
    return (width, height) if width and height else None


def texts(value: Any) -> list[str]:
    """Return every wording of a label, in all its languages, as plain text."""
    if isinstance(value, dict):
        return texts(value["@value"] if "@value" in value else list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in texts(item)]
    return [text] if value is not None and (text := _plain(str(value))) else []


def text_of(value: Any) -> str:
    """Return the English wording of a label, or else its first."""
    english = [
        node.get("@value") if node.get("@language") == "en" else node.get("en") for node in nodes(value)
    ]
    return next(iter(texts(english) or texts(value)), "")


def _plain(text: str) -> str:
    """Reduce a text to one line, without HTML tags or the control characters that a terminal would obey."""
    text = html.unescape(re.sub(r"</?(a|b|br|div|em|i|img|p|small|span|strong|su[bp])\b[^<>]*>", " ", text))
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text[:LONGEST_TEXT])
    return " ".join("".join(kept).split())
