"""Make polite requests to a library's servers, and check that each image is what was asked for.

Every request has wrlib's user agent, and is limited in size and time. Requests to one host are spaced out.
"""

import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from PIL import Image
from requests.adapters import HTTPAdapter

from wrlib.io.download import BUSY, FAILING, TIMEOUT_SECONDS, USER_AGENT, with_retries
from wrlib.pages.formats import MAX_PIXELS, check_size
from wrlib.search.iiif.images import Picture, Size
from wrlib.search.iiif.manifests import (
    address_of,
    described_by,
    is_web_page,
    parse_json,
    rights_within,
    size_of,
)

PAUSE_SECONDS = 1.0  # between two requests to one host
# Gallica is reported to allow five large images a minute.
PAUSES_BY_HOST = {"gallica.bnf.fr": 12.0, "127.0.0.1": 0.0, "::1": 0.0, "localhost": 0.0}
LONGEST_ANSWER_SECONDS = 600
MOST_JSON_BYTES, MOST_IMAGE_BYTES = 100_000_000, 500_000_000
JSON_TYPES = "application/ld+json, application/json;q=0.9, */*;q=0.1"
IMAGE_TYPES = "image/jpeg, image/*;q=0.9, */*;q=0.1"
IMAGE_FORMATS = ("JPEG", "PNG", "TIFF", "JPEG2000", "WEBP", "GIF", "BMP")
TILES = "tiles"  # used in place of an address to mean that the image is stitched from the service's tiles
MOST_TILES = 1000  # the most tiles that are requested for one page
LARGE_ENOUGH = 0.75  # once an image has this fraction of the expected side, no other address is tried
THUMBNAIL_SIDE = 500  # pixels; a smaller image is refused as a thumbnail if a larger one was expected
SHAPE_TOLERANCE = 0.1  # how far an answer's aspect ratio may differ from the expected one, as a fraction
SKETCH_TOLERANCE = 10  # grey levels by which the sketches of one picture at two sizes may differ
SMALLER_SIDES = (2000, 1000)  # pixels; asked for when a library does not give larger images


class Stopped(OSError):
    """The whole fetch must end, because further requests would be impolite or pointless."""


class Failed(OSError):
    """One request failed. The server may still have the same image at another address."""


class Refused(Failed):
    """The server denies access, which may apply to one size, one image or one manuscript only."""


class Unanswered(Failed):
    """Several tries brought no answer, or only a gateway's report that the server has failed."""


class Client(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = USER_AGENT
        self.max_redirects = 10
        self.adapters.update(dict.fromkeys(("http://", "https://"), _PacedAdapter()))

    def read(
        self, url: str, most_bytes: int = MOST_JSON_BYTES, accept: str = JSON_TYPES
    ) -> tuple[bytes, str]:
        """Return the content at `url`, and the address that gave it after any redirects."""
        try:
            return with_retries(url, lambda: self._read_once(url, most_bytes, accept), advice="")
        except OSError as error:
            message, cause = str(error).rstrip(". "), error.__cause__
            status = cause.response.status_code if isinstance(cause, requests.HTTPError) else None
        if status in BUSY:
            raise Stopped(f"{message}: the library is busy. Run the command again later")
        if status in (401, 403):
            raise Refused(f"{message}: the library refuses access")
        raise Unanswered(message) if status in (None, *FAILING) else Failed(message)

    def _read_once(self, url: str, most_bytes: int, accept: str) -> tuple[bytes, str]:
        with self.get(url, headers={"Accept": accept}, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            content, deadline = bytearray(), time.monotonic() + LONGEST_ANSWER_SECONDS
            while chunk := response.raw.read1(1 << 16, decode_content=True):
                content += chunk
                if len(content) > most_bytes:
                    raise ValueError(f"{url}: larger than the limit of {most_bytes / 1e6:g} MB")
                if time.monotonic() > deadline:
                    raise ValueError(f"{url}: still arriving after {LONGEST_ANSWER_SECONDS} s")
            return bytes(content), response.url


class _PacedAdapter(HTTPAdapter):
    """Enforces the pause between requests to the same host.

    As an adapter, it also sees every retry and every step of a redirect.
    """

    def __init__(self) -> None:
        super().__init__()
        self.last_asked: dict[str, float] = {}

    def send(self, request: requests.PreparedRequest, *args: Any, **settings: Any) -> requests.Response:
        host = urlsplit(request.url or "").hostname or ""
        due = self.last_asked.get(host, -math.inf) + PAUSES_BY_HOST.get(host, PAUSE_SECONDS)
        if (wait := due - time.monotonic()) > 0:
            time.sleep(wait)
        self.last_asked[host] = time.monotonic()
        response = super().send(request, *args, **settings)
        if response.is_redirect:
            response.close()  # otherwise `requests` would read the redirect's body, however long it is
        return response


class FetchedImage(NamedTuple):
    """An image that could be decoded."""

    content: bytes
    address: str
    size: Size
    is_flat: bool  # whether most pixels have exactly the same grey level, which suggests a placeholder
    sketch: bytes  # its grey levels at 16 × 16 pixels

    def looks_like(self, other: "FetchedImage") -> bool:
        """Whether the two show the same picture, perhaps at different sizes."""
        return all(abs(a - b) <= SKETCH_TOLERANCE for a, b in zip(self.sketch, other.sketch, strict=True))


class Downloader:
    """Downloads the images of one manuscript, and remembers the server's behaviour from one image to the next."""

    def __init__(
        self, client: Client, long_side: int | None, check: Callable[[FetchedImage, str], None]
    ) -> None:
        """`check(image, source)` is called for each downloaded image, and raises a ValueError to reject it."""
        self.client, self.long_side, self.check = client, long_side or math.inf, check
        self.rights: dict[str, None] = {}  # the rights statements from info.json files, in order
        # Each info.json costs a request. Once an info.json has added nothing to the manifest, those of later images
        # are read only if the download fails.
        self.trusts_manifest = False
        # Some servers shrink every image without saying so. This is the longer side of the last such answer.
        self.silent_limit = 0

    def download(self, picture: Picture, briefly: bool) -> tuple[FetchedImage, bool]:
        """Return the largest usable image, and whether it is smaller than expected.

        If there is none, raise the first error. With `briefly`, only the wanted size is requested, and no fallback
        is tried.
        """
        self.source, self.picture = picture.source, picture
        self.knows_shape = False  # only info.json is trusted for the shape; manifests often get it wrong
        self.results: dict[str, FetchedImage | Exception] = {}  # by address, so that none is requested twice
        self.rejected: dict[
            FetchedImage, ValueError
        ] = {}  # the answers that `check` has rejected, with the cause
        for address in self._routes(briefly):
            if address not in self.results:
                self.results[address] = self._try(address)
            answer = self._judged(self.results[address])
            if isinstance(answer, Exception) or not self.has_expected_shape(answer):
                continue
            if not self._is_shrunk(answer) or max(answer.size) == self.silent_limit:
                break
        if not (usable := self._usable()):
            raise next(
                error for error in map(self._judged, self.results.values()) if isinstance(error, Exception)
            )
        best = max(usable, key=lambda answer: max(answer.size))
        if self._is_shrunk(best):
            self.silent_limit = max(best.size)
        return best, self._is_shrunk(best)

    def _routes(self, briefly: bool) -> Iterator[str]:
        """Yield the addresses to try in turn, since a server may refuse a size, ignore it, or send a thumbnail."""
        guess, known_rights = self.picture.address(self.long_side), len(self.rights)
        if self.trusts_manifest or not self.picture.version:
            yield guess
        if not self.picture.version:
            return
        other_source = self._read_info()
        picture, wanted = self.picture, self.picture.address(self.long_side)
        self.trusts_manifest = wanted == guess and len(self.rights) == known_rights
        yield wanted
        if briefly:
            return
        yield replace(picture, source=other_source).address(self.long_side)
        yield from picture.full_size_addresses()
        if picture.own_address:
            yield picture.own_address
        # Never use tiles to get around a refusal. If the service can scale, use them only as a last resort.
        was_refused = any(isinstance(result, Refused) for result in self.results.values())
        has_tiles = picture.size[0] and picture.tile[0] and picture.tile_factors
        if has_tiles and not was_refused and not (picture.level and self._usable()):
            yield TILES
        for side in (
            SMALLER_SIDES if picture.level else sorted(map(max, picture.ready_sizes), reverse=True)[:2]
        ):
            if (
                THUMBNAIL_SIDE <= side < (picture.expected_side(self.long_side) or math.inf)
                and not self._usable()
            ):
                yield picture.address(side)

    def _read_info(self) -> str:
        """Update `self.picture` from its info.json, and return an alternative address for its image service."""
        address = f"{self.source}/info.json"
        try:
            content, final_address = self.client.read(address)
            info = parse_json(content, address)
        except (Failed, ValueError):
            return self.source
        self.rights |= dict.fromkeys(rights_within(info))
        self.picture, self.knows_shape = described_by(info, self.picture), bool(size_of(info))
        # A server behind a proxy may state an id on an internal host, which is of no use.
        same_host = urlsplit(address_of(info)).hostname == urlsplit(final_address).hostname
        stated = (address_of(info) if same_host else final_address).removesuffix("/info.json").rstrip("/")
        if final_address == address:
            return stated
        # A library that restricts an image redirects its info.json to a public version with another id.
        self.picture = replace(self.picture, source=stated)
        return self.source

    def _try(self, address: str) -> FetchedImage | Exception:
        """Return the image, or the error. Raise if a page's first address brings no answer, or a web page."""
        try:
            if address == TILES:
                return _decoded(self._stitch(), f"{self.picture.source}/info.json")
            content, final_address = self.client.read(address, MOST_IMAGE_BYTES, IMAGE_TYPES)
            if is_web_page(content) and final_address != requests.utils.requote_uri(address):
                raise Refused(f"{address}: leads to a web page, such as a login: the library refuses access")
            if is_web_page(content) and not self.results:
                raise Stopped(
                    f"{address}: a web page came in place of an image, perhaps a login or a test for robots. "
                    "If only this page is restricted, leave it out with --pages"
                )
            return _decoded(content, address)
        except (Failed, ValueError) as error:
            if isinstance(error, Unanswered) and not self.results:
                raise
            return error

    def _stitch(self) -> bytes:
        factor = self.picture.tile_factor(self.long_side)
        tiles = list(islice(self.picture.tiles(factor), MOST_TILES + 1))
        if len(tiles) > MOST_TILES:
            raise ValueError(f"{self.source}: has more than {MOST_TILES:,} tiles; ask for a smaller --size")
        width, height = (math.ceil(side / factor) for side in self.picture.size)
        check_size((width, height))
        whole = Image.new("RGB", (width, height))
        for address, corner, size in tiles:
            tile = _decoded(self.client.read(address, MOST_IMAGE_BYTES, IMAGE_TYPES)[0], address)
            if math.dist(tile.size, size) > 2:  # servers round differently
                raise ValueError(f"{address}: the tile has the size {tile.size}, not {size}")
            whole.paste(Image.open(io.BytesIO(tile.content)).convert("RGB").resize(size), corner)
        whole.save(content := io.BytesIO(), "JPEG", quality=95)
        return content.getvalue()

    def _usable(self) -> list[FetchedImage]:
        return [
            answer for answer in map(self._judged, self.results.values()) if isinstance(answer, FetchedImage)
        ]

    def _judged(self, result: FetchedImage | Exception) -> FetchedImage | Exception:
        """Return the answer if it can serve as the page, or else an error that says why not."""
        if isinstance(result, Exception):
            return result
        came = f"{result.address}: an image of {result.size[0]} × {result.size[1]} pixels came"
        if self._is_shrunk(result) and max(result.size) < THUMBNAIL_SIDE:
            return ValueError(f"{came}, which is only a thumbnail")
        if self.knows_shape and not self.has_expected_shape(result):
            return ValueError(f"{came}, which does not have the page's shape")
        try:
            self.check(result, self.source)
        except ValueError as error:
            return self.rejected.setdefault(result, error)
        # A wrong picture has other bytes at another size, so `check` would let it pass there.
        return next((error for wrong, error in self.rejected.items() if result.looks_like(wrong)), result)

    def _is_shrunk(self, answer: FetchedImage) -> bool:
        return max(answer.size) < LARGE_ENOUGH * self.picture.expected_side(self.long_side)

    def has_expected_shape(self, answer: FetchedImage) -> bool:
        """Compare the aspect ratios in either orientation, since a server may or may not apply the EXIF rotation."""
        short, long = sorted(self.picture.size)
        expected = max(answer.size) * short / long if long else min(answer.size)
        return math.isclose(min(answer.size), expected, rel_tol=SHAPE_TOLERANCE, abs_tol=2)


def _decoded(content: bytes, address: str) -> FetchedImage:
    """Decode an answer. Raise a ValueError unless `content` is a whole image."""
    try:
        with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
            check_size(image.size)
            size = image.size
            image.draft(None, (1, 1))  # a JPEG is then decoded to its end, but at an eighth of its size
            grey = image.convert("L")
            counts, sketch = grey.histogram(), grey.resize((16, 16)).tobytes()
    except Image.DecompressionBombError:
        raise ValueError(f"{address}: larger than the limit of {MAX_PIXELS / 1e6:g} megapixels") from None
    except Exception:  # decoders raise nearly every type of error
        raise ValueError(f"{address}: the answer is damaged, or not an image") from None
    return FetchedImage(content, address, size, is_flat=max(counts) > sum(counts) / 2, sketch=sketch)
