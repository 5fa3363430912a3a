"""Build the address of an image at a wanted size, under versions 1.1, 2 and 3 of the IIIF Image API.

A service states its level of compliance. From level 1 it scales to any width ("w,"), and from level 2 to fit a box
("!w,h"). At level 0 it promises only the whole image, and the sizes and tiles that it lists.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

Size = tuple[int, int]  # width and height in pixels


@dataclass(frozen=True)
class Picture:
    """An image that a manifest names: either a plain file, or an image service and what is known of it."""

    source: str  # the file's or the service's address
    version: int = 0  # the version of the Image API, or 0 for a plain file
    level: int = 0
    size: Size = (0, 0)  # the full size, or zeros if it is unknown
    ready_sizes: tuple[Size, ...] = ()
    max_width: float = math.inf  # the limits that the service sets on its answers
    max_height: float = math.inf
    max_area: float = math.inf
    tile: Size = (0, 0)
    tile_factors: tuple[int, ...] = ()  # the factors by which the tiled copies of the image are reduced
    own_address: str = ""  # the image's own id in the manifest, as opposed to its service's address

    def address(self, long_side: float = math.inf) -> str:
        """Return the address of the picture, as near to `long_side` pixels as the service allows."""
        return self._address("full", self._size_part(long_side)) if self.version else self.source

    def full_size_addresses(self) -> list[str]:
        """Return the addresses of the largest size. Version 2.0 knows only "full", and 2.1 adds "max"."""
        parts = [self._largest(), "max"] if self.version == 2 else [self._largest()]
        return [self._address("full", part) for part in parts]

    def expected_side(self, long_side: float) -> int:
        """Return the longer side in pixels that a request for `long_side` should bring, or 0 if it is unknown."""
        return self.size[0] and self._allowed_width(long_side) * max(self.size) // self.size[0]

    def tile_factor(self, long_side: float) -> int:
        """Return the factor of the smallest tiled copy that has `long_side` pixels, or else of the largest."""
        enough = (f for f in self.tile_factors if self.size[0] / f >= self._allowed_width(long_side))
        return max(enough, default=min(self.tile_factors))

    def tiles(self, factor: int) -> Iterator[tuple[str, tuple[int, int], Size]]:
        """Yield each tile's address, and its top left corner and size in the image reduced by `factor`.

        The addresses have the canonical form, because a level 0 service is only a tree of files.
        """
        across, down = self.tile[0] * factor, self.tile[1] * factor
        corners = ((x, y) for y in range(0, self.size[1], down) for x in range(0, self.size[0], across))
        for left, top in corners:
            width, height = min(across, self.size[0] - left), min(down, self.size[1] - top)
            region = "full" if (width, height) == self.size else f"{left},{top},{width},{height}"
            size = math.ceil(width / factor), math.ceil(height / factor)
            yield self._address(region, self._exactly(*size)), (left // factor, top // factor), size

    def _address(self, region: str, size: str) -> str:
        return f"{self.source}/{region}/{size}/0/{'native' if self.version == 1 else 'default'}.jpg"

    def _size_part(self, long_side: float) -> str:
        """Return the size part of an address. It never asks for enlargement, which version 3 refuses."""
        if not self.size[0]:
            side = min(long_side, self.max_width, self.max_height, math.sqrt(self.max_area))
            return f"!{int(side)},{int(side)}" if self.level == 2 and side < math.inf else self._largest()
        widest, wanted = self._allowed_width(math.inf), self._allowed_width(long_side)
        if wanted == self.size[0]:
            return "max" if self.version == 3 else "full"
        if self.level:
            return f"{wanted},"
        allowed = sorted(size for size in self.ready_sizes if size[0] <= widest)
        if enough := [size for size in allowed if size[0] >= wanted]:
            return self._exactly(*enough[0])
        return self._exactly(*allowed[-1]) if allowed and widest < self.size[0] else self._largest()

    def _largest(self) -> str:
        is_limited = min(self.max_width, self.max_height, self.max_area) < math.inf
        return "max" if self.version == 3 or is_limited else "full"

    def _exactly(self, width: int, height: int) -> str:
        return f"{width},{height}" if self.version == 3 else f"{width},"

    def _allowed_width(self, long_side: float) -> int:
        """Return the width at which the picture has at most `long_side` pixels and is within the limits."""
        shape = self.size[1] / self.size[0]
        width = int(
            min(self.size[0], self.max_width, self.max_height / shape, math.sqrt(self.max_area / shape))
        )
        height = math.ceil(width * self.size[1] / self.size[0])  # servers round the height up
        if width * height > self.max_area:
            width = int(self.max_area // height)
        return max(1, int(min(width, long_side / max(1, shape))))
