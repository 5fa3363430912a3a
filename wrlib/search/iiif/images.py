"""Single values of a IIIF document, in whichever shape a library wrote them. A wrong shape counts as absent.

The address of an image at a wanted size, under versions 1.1, 2 and 3 of the Image API.
"""

import html
import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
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


LIMITS = ("maxWidth", "maxHeight", "maxArea")


@dataclass(frozen=True)
class Picture:
    """A plain image file, or an image service and what is known of it."""

    source: str  # the file's or the service's address
    version: int = 0  # of the Image API; 0 for a plain file
    level: int = 0
    width: int = 0  # 0 if unknown
    height: int = 0
    sizes: tuple[tuple[int, int], ...] = ()  # that are ready made
    limits: dict[str, int] = field(default_factory=dict)

    def described_by(self, service: Node) -> "Picture":
        """With what a service's entry in a manifest, or its info.json, says."""
        level = re.search(r"level([012])", str(service.get("profile")))
        holders = [service, *nodes(service.get("profile"))]
        limits = {name: most for node in holders for name in LIMITS if (most := number_of(node.get(name)))}
        width, height = size_of(service) or (self.width, self.height)
        return replace(
            self,
            version=_version(service) or self.version,
            level=int(level[1]) if level else self.level,
            width=width,
            height=height,
            sizes=tuple(filter(None, map(size_of, nodes(service.get("sizes"))))) or self.sizes,
            limits=limits or self.limits,
        )

    def address(self, long_side: int | None) -> str:
        """Of the whole picture, as near to `long_side` pixels as the server can go. None is the full size."""
        if not self.version:
            return self.source
        quality = "native" if self.version == 1 else "default"
        return f"{self.source}/full/{self._size(long_side or math.inf)}/0/{quality}.jpg"

    def _size(self, long_side: float) -> str:
        whole = "max" if self.version == 3 else "full"
        most_width = self.limits.get("maxWidth", math.inf)
        most_height = self.limits.get("maxHeight", most_width)
        most_area = self.limits.get("maxArea", math.inf)
        if not self.width:
            side = min(long_side, most_width, most_height, math.sqrt(most_area))
            return f"!{int(side)},{int(side)}" if self.level == 2 and side < math.inf else whole
        shape = self.height / self.width
        widest = min(self.width, most_width, most_height / shape, math.sqrt(most_area / shape))
        wanted = max(1, int(min(widest, long_side / max(1, shape))))
        if wanted == self.width:
            return whole
        if self.level:
            return f"{wanted},"
        allowed = sorted(size for size in self.sizes if size[0] <= widest)
        enough = [size for size in allowed if size[0] >= wanted]
        if not enough and (widest == self.width or not allowed):
            return whole
        width, height = enough[0] if enough else allowed[-1]
        return f"{width},{height}" if self.version == 3 else f"{width},"


def picture_of(image: Node, canvas: Node) -> Picture | None:
    """Through its service if it has one, since the image's own address is often a thumbnail or no image."""
    for entry in listed(image.get("service")):
        service = entry if isinstance(entry, dict) else {"id": entry}
        says_nothing = not service.keys() & {"type", "@type", "@context", "profile"}
        if (address := address_of(service)) and (_version(service) or says_nothing):
            width, height = size_of(image) or size_of(canvas) or (0, 0)
            source = address.removesuffix("/info.json").rstrip("/")
            return Picture(source, version=2, width=width, height=height).described_by(service)
    return Picture(address) if (address := address_of(image)) else None


def size_of(node: Node) -> tuple[int, int] | None:
    width, height = number_of(node.get("width")), number_of(node.get("height"))
    return (width, height) if width and height else None


def _version(service: Node) -> int:
    """0 for another kind of service, such as a login. Servers of version 2 may keep the profile of 1.1."""
    for key in ("type", "@type", "@context", "profile"):
        said = str(service.get(key))
        if found := re.search(r"(?:ImageService|api/image/)([123])", said):
            return int(found[1])
        if "iiif/image-api" in said:
            return 1
    return 2 if re.fullmatch("level[012]", str(service.get("profile"))) else 0
