"""Download the image of one page, and check that it is what was asked for.

A server may refuse a size, ignore it, or send a thumbnail or a placeholder. So an image is asked for by these routes
in turn, until an answer is about as large as expected:

1. the wanted size, from the service or from the one to which its info.json points;
2. the largest size;
3. the image's own address in the manifest;
4. the service's tiles, unless the library has refused the whole image;
5. smaller sizes, if nothing usable has come so far.
"""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

from PIL import Image

from wrlib.pages.pixels import check_size
from wrlib.pages.scans import MAX_PIXELS
from wrlib.search.iiif.client import Client, Declined, Refused, Stopped, Unanswered
from wrlib.search.iiif.images import Picture
from wrlib.search.iiif.manifests import is_web_page, rights_within
from wrlib.search.iiif.values import address_of, size_of

MOST_IMAGE_BYTES = 500_000_000
IMAGE_TYPES = "image/jpeg, image/*;q=0.9, */*;q=0.1"
IMAGE_FORMATS = ("JPEG", "PNG", "TIFF", "JPEG2000", "WEBP", "GIF", "BMP")
MOST_TILES = 1000  # of one page
LARGE_ENOUGH = 0.75  # the fraction of the expected side from which no other route is tried
THUMBNAIL_SIDE = 500  # pixels; an answer with a shorter long side is never kept in place of a larger image
SHAPE_TOLERANCE = 0.1  # how far an answer's aspect ratio may differ from the expected one, as a fraction
SMALLER_SIDES = (2000, 1000)  # pixels; asked for when a library does not give larger images


class Answer(NamedTuple):
    """An image that could be decoded."""

    content: bytes
    address: str
    size: tuple[int, int]
    is_flat: bool  # whether most of it is one exact shade of grey, as in a placeholder and not in a scan
    is_shrunk: bool = False  # whether it is clearly smaller than expected


class Downloader:
    """Downloads the images of one manuscript, and learns from each what to expect of the next."""

    def __init__(self, client: Client, long_side: int | None) -> None:
        self.client, self.long_side = client, long_side
        self.rights: dict[str, None] = {}  # the statements found in info.json files, in order
        # An info.json costs a request. Once one has told us nothing new, the next is read only after a failure.
        self.trusts_manifest = False
        # Some servers shrink every image without saying so. This is the longer side of the last such answer.
        self.silent_limit = 0

    def download(self, picture: Picture, check: Callable[[Answer], None], briefly: bool) -> Answer:
        """Return the best answer for a picture, or raise the error of the first route.

        `check` raises a ValueError to reject an answer. With `briefly`, only the first route is tried.
        """
        page = _PageAnswers(self, picture, check)
        guess = picture.address(self.long_side)
        if (self.trusts_manifest or not picture.version) and page.try_address(guess):
            return page.best()
        if picture.version:
            known_rights = len(self.rights)
            services, page.knows_shape = self._read_info(picture)
            page.picture = services[0]
            self.trusts_manifest = (
                page.picture.address(self.long_side) == guess and len(self.rights) == known_rights
            )
            any(islice(self._try_routes(page, services), 1 if briefly else None))
        answer = page.best()
        if answer.is_shrunk:
            self.silent_limit = max(answer.size)
        return answer

    def _try_routes(self, page: "_PageAnswers", services: list[Picture]) -> Iterator[bool]:
        """Try one route at each step, and yield whether the search is over."""
        picture = page.picture
        for service in services:
            yield page.try_address(service.address(self.long_side))
        for address in picture.full_size_addresses():
            yield page.try_address(address)
        if picture.own_address:
            yield page.try_address(picture.own_address, may_be_anything=True)
        has_tiles = picture.width and picture.tile[0] and picture.tile_factors
        if has_tiles and not page.was_refused() and not (picture.level and page.usable()):
            yield page.try_tiles()
        ready_sides = sorted(map(max, picture.sizes), reverse=True)[:2]
        for side in SMALLER_SIDES if picture.level else ready_sides:
            yield bool(page.usable())
            if THUMBNAIL_SIDE <= side < (picture.expected_side(self.long_side) or math.inf):
                page.try_address(picture.address(side))

    def _read_info(self, picture: Picture) -> tuple[list[Picture], bool]:
        """Return the picture as its info.json describes it, and whether that states the image's size.

        The picture is returned once for each address at which the service may answer, the likeliest first.
        """
        address = f"{picture.source}/info.json"
        try:
            info, final_address = self.client.read_json(address)
        except (Declined, Unanswered, ValueError):
            return [picture], False
        self.rights |= dict.fromkeys(rights_within(info))
        # A server behind a proxy may state an id on an internal host, which is of no use.
        stated = address_of(info)
        same_host = urlsplit(stated).hostname == urlsplit(final_address).hostname
        other = (stated if same_host else final_address).removesuffix("/info.json").rstrip("/")
        # A library that restricts an image redirects its info.json to a public version with another id.
        sources = [picture.source, other] if final_address == address else [other, picture.source]
        described = picture.described_by(info)
        return [replace(described, source=source) for source in dict.fromkeys(sources)], bool(size_of(info))


class _PageAnswers:
    """What the routes to one picture have brought so far. No address is requested twice."""

    def __init__(self, downloader: Downloader, picture: Picture, check: Callable[[Answer], None]) -> None:
        self.downloader, self.picture, self.check = downloader, picture, check
        self.knows_shape = False  # only info.json is trusted for it, since manifests often give another size
        self.results: dict[str, Answer | Exception] = {}  # by address

    def try_address(self, address: str, may_be_anything: bool = False) -> bool:
        """Request an image, and return whether it is good enough to end the search.

        With `may_be_anything`, a web page or a dead host is no sign that the library's image server has failed.
        """
        if address not in self.results:
            try:
                self.results[address] = self._request(address, may_be_anything)
            except (Declined, ValueError) as error:
                self.results[address] = error
            except Unanswered as error:
                if not (may_be_anything or self.usable()):
                    raise
                self.results[address] = error
        return self._ends_search(self.results[address])

    def try_tiles(self) -> bool:
        """Put the picture together from tiles, and return whether it is good enough to end the search."""
        address = f"{self.picture.source}/info.json"
        try:
            self.results[address] = _decoded(self._stitch(), address)
        except (Declined, ValueError) as error:
            self.results[address] = error
        return self._ends_search(self.results[address])

    def was_refused(self) -> bool:
        return any(isinstance(result, Refused) for result in self.results.values())

    def usable(self) -> list[Answer]:
        return [answer for answer in map(self._judged, self.results.values()) if isinstance(answer, Answer)]

    def best(self) -> Answer:
        """Return the largest usable answer, or else raise the first error."""
        if usable := self.usable():
            return max(usable, key=lambda answer: max(answer.size))
        raise next(
            error for error in map(self._judged, self.results.values()) if isinstance(error, Exception)
        )

    def _request(self, address: str, may_be_anything: bool = False) -> Answer:
        content, _ = self.downloader.client.read(address, MOST_IMAGE_BYTES, IMAGE_TYPES)
        if is_web_page(content) and not may_be_anything:
            raise Stopped(
                f"{address}: a web page came in place of an image, perhaps a login or a test for robots. "
                "If only this page is closed, leave it out with --pages"
            )
        return _decoded(content, address)

    def _stitch(self) -> bytes:
        factor = self.picture.tile_factor(self.downloader.long_side)
        tiles = list(islice(self.picture.tiles(factor), MOST_TILES + 1))
        if len(tiles) > MOST_TILES:
            raise ValueError(
                f"{self.picture.source}: has more than {MOST_TILES:,} tiles; ask for a smaller --size"
            )
        size = math.ceil(self.picture.width / factor), math.ceil(self.picture.height / factor)
        check_size(size, MAX_PIXELS)
        whole = Image.new("RGB", size)
        for address, corner, tile_size in tiles:
            tile = self._request(address)
            if math.dist(tile.size, tile_size) > 2:  # servers round differently
                raise ValueError(f"{address}: the tile has the size {tile.size}, not {tile_size}")
            whole.paste(Image.open(io.BytesIO(tile.content)).convert("RGB").resize(tile_size), corner)
        whole.save(content := io.BytesIO(), "JPEG", quality=95)
        return content.getvalue()

    def _judged(self, result: Answer | Exception) -> Answer | Exception:
        """Return the answer if it can serve as the page, or else an error that says why not."""
        if isinstance(result, Exception):
            return result
        expected = self.picture.expected_side(self.downloader.long_side)
        is_shrunk = max(result.size) < LARGE_ENOUGH * expected
        came = f"{result.address}: an image of {result.size[0]} × {result.size[1]} pixels came"
        if is_shrunk and max(result.size) < THUMBNAIL_SIDE:
            return ValueError(f"{came}, which is only a thumbnail")
        if self.knows_shape and not self._has_expected_shape(result):
            return ValueError(f"{came}, which does not have the page's shape")
        try:
            self.check(result)
        except ValueError as error:
            return error
        return result._replace(is_shrunk=is_shrunk)

    def _ends_search(self, result: Answer | Exception) -> bool:
        answer = self._judged(result)
        if isinstance(answer, Exception) or not self._has_expected_shape(answer):
            return False
        return not answer.is_shrunk or max(answer.size) == self.downloader.silent_limit

    def _has_expected_shape(self, answer: Answer) -> bool:
        """Either orientation is accepted, because a server may or may not apply the EXIF rotation."""
        if not self.picture.width:
            return True
        short, long = sorted((self.picture.width, self.picture.height))
        return math.isclose(
            min(answer.size), max(answer.size) * short / long, rel_tol=SHAPE_TOLERANCE, abs_tol=2
        )


def _decoded(content: bytes, address: str) -> Answer:
    """Raise a ValueError unless `content` is a whole image."""
    try:
        with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
            check_size(image.size, MAX_PIXELS)
            size = image.size
            image.draft(None, (1, 1))  # a JPEG is then decoded to its end, but at an eighth of its size
            counts = image.convert("L").histogram()
    except Image.DecompressionBombError:
        raise ValueError(f"{address}: larger than the limit of {MAX_PIXELS / 1e6:g} megapixels") from None
    except Exception:  # decoders raise nearly every type of error
        raise ValueError(f"{address}: the answer is damaged, or not an image") from None
    return Answer(content, address, size, is_flat=max(counts) > sum(counts) / 2)
