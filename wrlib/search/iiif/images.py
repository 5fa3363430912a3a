"""Build the address of an image at a wanted size, under versions 1.1, 2 and 3 of the IIIF Image API.

A service states its level of compliance. From level 1 it scales to any width ("w,"), and from level 2 to fit a box
("!w,h"). At level 0 it promises only the whole image and the sizes that it lists.
"""

import math
import re
from dataclasses import dataclass, field, replace

from wrlib.search.iiif.values import Node, address_of, listed, nodes, number_of, size_of

LIMITS = ("maxWidth", "maxHeight", "maxArea")  # the properties by which a service limits its answers


@dataclass(frozen=True)
class Picture:
    """An image that a manifest names: either a plain file, or an image service and what is known of it."""

    source: str  # the file's or the service's address
    version: int = 0  # the version of the Image API, or 0 for a plain file
    level: int = 0
    width: int = 0  # the full width in pixels, or 0 if it is unknown
    height: int = 0
    sizes: tuple[tuple[int, int], ...] = ()  # the widths and heights that the service has ready
    limits: dict[str, int] = field(default_factory=dict)

    def described_by(self, service: Node) -> "Picture":
        """Return a copy updated from the service's entry in a manifest, or from its info.json."""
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
        """Return the address of the picture, as near to `long_side` pixels as allowed. None is the full size."""
        if not self.version:
            return self.source
        quality = "native" if self.version == 1 else "default"
        return f"{self.source}/full/{self._size(long_side or math.inf)}/0/{quality}.jpg"

    def _size(self, long_side: float) -> str:
        """Return the size part of an address. It never asks for enlargement, which version 3 refuses."""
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
    """Read an image of a manifest. Its service is preferred, since its own address often gives only a thumbnail."""
    for entry in listed(image.get("service")):
        service = entry if isinstance(entry, dict) else {"id": entry}
        says_nothing = not service.keys() & {"type", "@type", "@context", "profile"}
        if (address := address_of(service)) and (_version(service) or says_nothing):
            width, height = size_of(image) or size_of(canvas) or (0, 0)
            source = address.removesuffix("/info.json").rstrip("/")
            return Picture(source, version=2, width=width, height=height).described_by(service)
    return Picture(address) if (address := address_of(image)) else None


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
