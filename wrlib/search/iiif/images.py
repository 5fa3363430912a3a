"""Build the address of an image at a wanted size, under versions 1.1, 2 and 3 of the IIIF Image API.

A service states its level of compliance. From level 1 it scales to any width ("w,"), and from level 2 to fit a box
("!w,h"). At level 0 it promises only the whole image and the sizes that it lists.
"""

import math
import re
from collections.abc import Iterator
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
    tile: tuple[int, int] = (0, 0)  # the width and height of the service's tiles, if it has any
    tile_factors: tuple[int, ...] = ()  # the factors by which the tiled copies of the image are reduced
    own_address: str = ""  # what the manifest gives as the image's id, beside its service

    def described_by(self, service: Node) -> "Picture":
        """Return a copy updated from the service's entry in a manifest, or from its info.json."""
        level = re.search(r"level([012])", str(service.get("profile")))
        holders = [service, *nodes(service.get("profile"))]
        limits = {name: most for node in holders for name in LIMITS if (most := number_of(node.get(name)))}
        width, height = size_of(service) or (self.width, self.height)
        tiles = next(iter(nodes(service.get("tiles"))), {})
        return replace(
            self,
            version=_version(service) or self.version,
            level=int(level[1]) if level else self.level,
            width=width,
            height=height,
            sizes=tuple(filter(None, map(size_of, nodes(service.get("sizes"))))) or self.sizes,
            limits=limits or self.limits,
            tile=size_of({"height": tiles.get("width")} | tiles) or self.tile,
            tile_factors=tuple(filter(None, map(number_of, listed(tiles.get("scaleFactors")))))
            or self.tile_factors,
        )

    def address(self, long_side: int | None) -> str:
        """Return the address of the picture, as near to `long_side` pixels as allowed. None is the full size."""
        return self._address("full", self._size(long_side or math.inf)) if self.version else self.source

    def full_size_addresses(self) -> list[str]:
        """Return the addresses of the largest size. Version 2.0 knows only "full", and 2.1 adds "max"."""
        sizes = ["full", "max"] if self.version == 2 and not self.limits else [self._largest_size()]
        return [self._address("full", size) for size in sizes]

    def expected_side(self, long_side: int | None) -> int:
        """Return the longer side in pixels that a request for `long_side` should bring, or 0 if it is unknown."""
        return (
            self.width
            and self._wanted_width(long_side or math.inf) * max(self.width, self.height) // self.width
        )

    def tile_factor(self, long_side: int | None) -> int:
        """Return the factor of the smallest tiled copy that has `long_side` pixels, or else of the largest."""
        wanted = self._wanted_width(long_side or math.inf)
        return max((f for f in self.tile_factors if self.width / f >= wanted), default=min(self.tile_factors))

    def tiles(self, factor: int) -> Iterator[tuple[str, tuple[int, int], tuple[int, int]]]:
        """Yield each tile's address, and its top left corner and size in the image reduced by `factor`.

        The addresses have the canonical form, because a level 0 service is only a tree of files.
        """
        across, down = self.tile[0] * factor, self.tile[1] * factor
        for top in range(0, self.height, down):
            for left in range(0, self.width, across):
                width, height = min(across, self.width - left), min(down, self.height - top)
                region = (
                    "full"
                    if (width, height) == (self.width, self.height)
                    else f"{left},{top},{width},{height}"
                )
                size = math.ceil(width / factor), math.ceil(height / factor)
                yield self._address(region, self._exact_size(*size)), (left // factor, top // factor), size

    def _address(self, region: str, size: str) -> str:
        return f"{self.source}/{region}/{size}/0/{'native' if self.version == 1 else 'default'}.jpg"

    def _size(self, long_side: float) -> str:
        """Return the size part of an address. It never asks for enlargement, which version 3 refuses."""
        if not self.width:
            most_width, most_height, most_area = self._limits()
            side = min(long_side, most_width, most_height, math.sqrt(most_area))
            return (
                f"!{int(side)},{int(side)}" if self.level == 2 and side < math.inf else self._largest_size()
            )
        widest, wanted = self._wanted_width(math.inf), self._wanted_width(long_side)
        if wanted == self.width:
            return "max" if self.version == 3 else "full"
        if self.level:
            return f"{wanted},"
        allowed = sorted(size for size in self.sizes if size[0] <= widest)
        enough = [size for size in allowed if size[0] >= wanted]
        if not enough and (widest == self.width or not allowed):
            return self._largest_size()
        return self._exact_size(*(enough[0] if enough else allowed[-1]))

    def _largest_size(self) -> str:
        return "max" if self.version == 3 or self.limits else "full"

    def _exact_size(self, width: int, height: int) -> str:
        return f"{width},{height}" if self.version == 3 else f"{width},"

    def _limits(self) -> tuple[float, float, float]:
        """Return the largest width, height and area that the service allows."""
        most_width = self.limits.get("maxWidth", math.inf)
        return most_width, self.limits.get("maxHeight", most_width), self.limits.get("maxArea", math.inf)

    def _wanted_width(self, long_side: float) -> int:
        """Return the width at which the picture has at most `long_side` pixels and is within the limits."""
        most_width, most_height, most_area = self._limits()
        shape = self.height / self.width
        width = int(min(self.width, most_width, most_height / shape, math.sqrt(most_area / shape)))
        if width * math.ceil(width * self.height / self.width) > most_area:  # servers round the height up
            width = int(most_area // math.ceil(width * self.height / self.width))
        return max(1, int(min(width, long_side / max(1, shape))))


def picture_of(image: Node, canvas: Node) -> Picture | None:
    """Read an image of a manifest. Its service is preferred, since its own address often gives only a thumbnail."""
    for entry in listed(image.get("service")):
        service = entry if isinstance(entry, dict) else {"id": entry}
        says_nothing = not service.keys() & {"type", "@type", "@context", "profile"}
        if (address := address_of(service)) and (_version(service) or says_nothing):
            width, height = size_of(image) or size_of(canvas) or (0, 0)
            source = address.removesuffix("/info.json").rstrip("/")
            picture = Picture(source, version=2, width=width, height=height, own_address=address_of(image))
            return picture.described_by(service)
    width, height = size_of(image) or (0, 0)
    return Picture(address, width=width, height=height) if (address := address_of(image)) else None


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
