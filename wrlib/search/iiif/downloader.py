"""Download the image of one page, and check that it can be decoded."""

import io
import json
from collections.abc import Iterator

from PIL import Image

from wrlib.pages.pixels import check_size
from wrlib.pages.scans import MAX_PIXELS
from wrlib.search.iiif.client import JSON_TYPES, MOST_JSON_BYTES, Client, Declined, Stopped
from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.manifests import is_web_page
from wrlib.search.iiif.values import Node

MOST_IMAGE_BYTES = 500_000_000
IMAGE_TYPES = "image/jpeg, image/*;q=0.9, */*;q=0.1"
IMAGE_FORMATS = ("JPEG", "PNG", "TIFF", "JPEG2000", "WEBP", "GIF", "BMP")


class ImageGetter:
    """Gets the images of one manuscript.

    A service's info.json tells an image's true size and the server's limits, but costs a request. So once it has
    only confirmed the manifest, it is not read again until a request is declined.
    """

    def __init__(self, client: Client, long_side: int | None) -> None:
        self.client, self.long_side = client, long_side
        self.trusts_manifest = False

    def get(self, picture: Picture) -> tuple[bytes, str]:
        """A whole image that can be decoded, and the address that gave it."""
        declined: dict[str, Declined] = {}
        for address in self._addresses(picture):
            if address not in declined:
                try:
                    return _checked(
                        self.client.read(address, MOST_IMAGE_BYTES, IMAGE_TYPES), address
                    ), address
                except Declined as error:
                    declined[address] = error
        raise next(iter(declined.values()))

    def _addresses(self, picture: Picture) -> Iterator[str]:
        guess = picture.address(self.long_side)
        if self.trusts_manifest or not picture.version:
            yield guess
        if picture.version:
            described = picture.described_by(self._info(picture))
            self.trusts_manifest = described.address(self.long_side) == guess
            yield described.address(self.long_side)
            yield described.address(None)

    def _info(self, picture: Picture) -> Node:
        try:
            info = json.loads(self.client.read(f"{picture.source}/info.json", MOST_JSON_BYTES, JSON_TYPES))
        except (Declined, ValueError, RecursionError):
            return {}
        return info if isinstance(info, dict) else {}


def _checked(content: bytes, address: str) -> bytes:
    if is_web_page(content):
        raise Stopped(
            f"{address}: a web page came in place of an image, perhaps a login or a test for robots"
        )
    try:
        with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
            check_size(image.size, MAX_PIXELS)
            image.draft(None, (1, 1))  # a JPEG is then read to its end, but cheaply
            image.load()
    except Image.DecompressionBombError:
        raise ValueError(f"{address}: larger than the limit of {MAX_PIXELS / 1e6:g} megapixels") from None
    except Exception:  # decoders raise nearly every type of error
        raise ValueError(f"{address}: the answer is damaged, or not an image") from None
    return content
