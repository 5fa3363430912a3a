"""Make polite requests to a library's servers, and read its manifests and collections.

Every request names wrlib, keeps a pause after the last one to the same host, and is limited in size and time.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from wrlib import __version__
from wrlib.io.download import BUSY, TIMEOUT_SECONDS, with_retries
from wrlib.search.iiif.manifests import is_collection, is_embedded, members_of, parse_document
from wrlib.search.iiif.values import Node, address_of

USER_AGENT = f"wrlib/{__version__} (IIIF client for handwriting research)"
PAUSE_SECONDS = 1.0  # between two requests to one host
# Gallica is reported to allow five large images a minute.
PAUSES_BY_HOST = {"gallica.bnf.fr": 12.0, "127.0.0.1": 0.0, "::1": 0.0, "localhost": 0.0}
FORBIDDEN = (401, 403)
LONGEST_ANSWER_SECONDS = 600
MOST_UNANSWERED = 5  # the fetch stops when this many addresses in a row give no answer
MOST_JSON_BYTES = 100_000_000
MOST_MEMBERS = 2000  # of one collection, counting its manifests, inner collections and further pages
JSON_TYPES = "application/ld+json, application/json;q=0.9, */*;q=0.1"


class Stopped(OSError):
    """The whole fetch must end, because further requests would be impolite or pointless."""


class Declined(OSError):
    """The server does not have what was asked for. It may have the same image at another size."""


class Client(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = USER_AGENT
        self.max_redirects = 10
        self.unanswered = 0
        adapter = _PacedAdapter()
        for scheme in ("http://", "https://"):
            self.mount(scheme, adapter)

    def read(self, url: str, most_bytes: int, accept: str) -> bytes:
        try:
            content = with_retries(url, lambda: self._read_once(url, most_bytes, accept), advice="")
        except OSError as error:
            raise self._judged(error) from None
        self.unanswered = 0
        return content

    def _read_once(self, url: str, most_bytes: int, accept: str) -> bytes:
        with self.get(url, headers={"Accept": accept}, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            content, deadline = bytearray(), time.monotonic() + LONGEST_ANSWER_SECONDS
            while chunk := response.raw.read1(1 << 16, decode_content=True):
                content += chunk
                if len(content) > most_bytes:
                    raise ValueError(f"{url}: larger than the limit of {most_bytes / 1e6:g} MB")
                if time.monotonic() > deadline:
                    raise ValueError(f"{url}: still arriving after {LONGEST_ANSWER_SECONDS} s")
            return bytes(content)

    def _judged(self, error: OSError) -> OSError:
        message, cause = str(error).rstrip(". "), error.__cause__
        if isinstance(cause, requests.HTTPError) and cause.response is not None:
            self.unanswered = 0
            if cause.response.status_code in FORBIDDEN:
                return Stopped(f"{message}: the library refuses access. Ask it for the images")
            if cause.response.status_code in BUSY:
                return Stopped(f"{message}: the library is busy. Run the command again later")
            return Declined(message)
        self.unanswered += 1
        if self.unanswered >= MOST_UNANSWERED:
            return Stopped(f"{message}: {self.unanswered} addresses in a row gave no answer")
        return OSError(message)


class _PacedAdapter(HTTPAdapter):
    """Keeps the pause for each host. As an adapter, it also sees every retry and every step of a redirect."""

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


def read_given(client: Client, given: str) -> Node:
    """Read the document that the user named. It is the only one that may come from the disk."""
    if address := address_of(given):
        return _read_document(client, address)
    path = Path(given).expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"{given}: neither a file nor an address that starts with https:// or http://"
        )
    if path.stat().st_size > MOST_JSON_BYTES:
        raise ValueError(f"{given}: larger than the limit of {MOST_JSON_BYTES / 1e6:g} MB")
    return parse_document(path.read_bytes(), given)


def manifests_in(client: Client, top: Node, address: str, problems: list[str]) -> Iterator[tuple[Node, str]]:
    """Yield each manifest of a collection once, with its address. Append to `problems` what cannot be read."""
    seen, waiting = {address}, []

    def add_members(collection: Node) -> None:
        new: list[Any] = []
        for member in members_of(collection):
            if (key := address_of(member)) not in seen:
                seen.add(key or f"member {len(seen)}")
                new.append(member)
            if len(seen) > MOST_MEMBERS + 1:
                raise Stopped(f"{address}: has more than {MOST_MEMBERS:,} members; fetch a part of it")
        waiting.extend(reversed(new))

    add_members(top)
    if not waiting:
        raise ValueError(f"{address}: the collection is empty")
    while waiting:
        member = waiting.pop()
        place = address_of(member)
        if not place and not is_embedded(member):
            problems.append(f"{address}: a member of the collection has no http(s) address")
            continue
        try:
            document = member if is_embedded(member) else _read_document(client, place)
        except Stopped:
            raise
        except (OSError, ValueError) as error:
            problems.append(str(error))
            continue
        if is_collection(document):
            add_members(document)
        else:
            yield document, place or address


def _read_document(client: Client, address: str) -> Node:
    return parse_document(client.read(address, MOST_JSON_BYTES, JSON_TYPES), address)
