"""Single values of a IIIF document, in whichever shape a library wrote them. A wrong shape counts as absent."""

import html
import re
import unicodedata
from typing import Any
from urllib.parse import urlsplit

Node = dict[str, Any]
LONGEST_TEXT = 5000
LONGEST_ADDRESS = 4000


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def nodes(value: Any) -> list[Node]:
    return [item for item in listed(value) if isinstance(item, dict)]


def kind_of(node: Node) -> str:
    """The type in lower case, without its prefix: "sc:Manifest" -> "manifest"."""
    return "".join(texts(node.get("type") or node.get("@type"))[:1]).rpartition(":")[2].lower()


def address_of(value: Any) -> str:
    """The http(s) address of a node or a string. Any other, such as a local file's, gives ""."""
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
    """A count of pixels, which some libraries write in quotes. 0 if unknown."""
    whole = re.fullmatch(r"(\d{1,15})(\.\d*)?", str(value))
    return int(whole[1]) if whole else 0


def texts(value: Any) -> list[str]:
    """Every wording of a label, in all its languages, as plain text."""
    if isinstance(value, dict):
        return texts(value["@value"] if "@value" in value else list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in texts(item)]
    return [text] if value is not None and (text := _plain(str(value))) else []


def text_of(value: Any) -> str:
    """One wording of a label: the English one, else the first."""
    english = [
        node.get("@value") if node.get("@language") == "en" else node.get("en") for node in nodes(value)
    ]
    return next(iter(texts(english) or texts(value)), "")


def _plain(text: str) -> str:
    """One line, without HTML tags, and without the control characters that a terminal would obey."""
    text = html.unescape(re.sub(r"</?(a|b|br|div|em|i|img|p|small|span|strong|su[bp])\b[^<>]*>", " ", text))
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text[:LONGEST_TEXT])
    return " ".join("".join(kept).split())
