"""Make polite requests to a library's servers, and read its manifests and collections.

Every request names wrlib, keeps a pause after the last one to the same host, and is limited in size and time.
"""

import json
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from wrlib.io.download import BUSY, FAILING, TIMEOUT_SECONDS, USER_AGENT, with_retries
from wrlib.io.files import user_path
from wrlib.search.iiif.manifests import is_collection, is_embedded, members_of, parse_document, rights_of
from wrlib.search.iiif.values import Node, address_of, nodes

PAUSE_SECONDS = 1.0  # between two requests to one host
# Gallica is reported to allow five large images a minute.
PAUSES_BY_HOST = {"gallica.bnf.fr": 12.0, "127.0.0.1": 0.0, "::1": 0.0, "localhost": 0.0}
FORBIDDEN = (401, 403)
LONGEST_ANSWER_SECONDS = 600
MOST_UNANSWERED = 3  # the fetch stops when this many pages or manifests in a row get no answer
MOST_CLOSED = 10  # the fetch stops when this many manuscripts in a row are refused
MOST_JSON_BYTES = 100_000_000
MOST_MEMBERS = 2000  # of one collection, counting its manifests, inner collections and further pages
MOST_SEQUENCES = 100  # of one manifest that are requested
JSON_TYPES = "application/ld+json, application/json;q=0.9, */*;q=0.1"


class Stopped(OSError):
    """The whole fetch must end, because further requests would be impolite or pointless."""


class Declined(OSError):
    """The server answered with an error. It may still have the same image at another address."""


class Refused(Declined):
    """The server denies access, which may apply to one size, one image or one manuscript only."""


class Unanswered(OSError):
    """Several tries brought no answer, or only a gateway's report that the server has failed."""


class Streak:
    """Counts failures in a row, and stops the fetch when there are too many."""

    def __init__(self, limit: int, meaning: str) -> None:
        self.limit, self.meaning, self.length = limit, meaning, 0

    def add(self, cause: object) -> None:
        self.length += 1
        if self.length >= self.limit:
            raise Stopped(f"{cause}: {self.length} {self.meaning}")

    def end(self) -> None:
        self.length = 0


class Member(NamedTuple):
    """A manifest to be fetched."""

    manifest: Node
    address: str  # empty if the manifest is embedded in its collection
    rights: list[str]  # what the collections around it state


class Client(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = USER_AGENT
        self.max_redirects = 10
        self.unanswered = Streak(MOST_UNANSWERED, "in a row got no answer. Run the command again later")
        self.closed = Streak(MOST_CLOSED, "manuscripts in a row were refused. Ask the library for them")
        adapter = _PacedAdapter()
        for scheme in ("http://", "https://"):
            self.mount(scheme, adapter)

    def read(self, url: str, most_bytes: int, accept: str) -> tuple[bytes, str]:
        """Return the content at `url`, and the address that gave it after any redirects."""
        try:
            return with_retries(url, lambda: self._read_once(url, most_bytes, accept), advice="")
        except OSError as error:
            raise _classified(error) from None

    def read_json(self, url: str) -> tuple[Node, str]:
        """Return the JSON object at `url`, and the address that gave it after any redirects."""
        content, final_url = self.read(url, MOST_JSON_BYTES, JSON_TYPES)
        try:
            return nodes(json.loads(content))[0], final_url
        except (ValueError, RecursionError, IndexError):
            raise ValueError(f"{url}: not a JSON object") from None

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


def _classified(error: OSError) -> OSError:
    """Turn the error of a request into the class that says what to do next."""
    message, response = str(error).rstrip(". "), getattr(error.__cause__, "response", None)
    if (
        not isinstance(error.__cause__, requests.HTTPError)
        or response is None
        or response.status_code in FAILING
    ):
        return Unanswered(message)
    if response.status_code in BUSY:
        return Stopped(f"{message}: the library is busy. Run the command again later")
    if response.status_code in FORBIDDEN:
        return Refused(f"{message}: the library refuses access")
    return Declined(message)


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
    path = user_path(given)
    if not path.is_file():
        raise FileNotFoundError(
            f"{given}: neither a file nor an address that starts with https:// or http://"
        )
    if path.stat().st_size > MOST_JSON_BYTES:
        raise ValueError(f"{given}: larger than the limit of {MOST_JSON_BYTES / 1e6:g} MB")
    return parse_document(path.read_bytes(), given)


def manifests_in(client: Client, top: Node, address: str, problems: list[str]) -> Iterator[Member]:
    """Yield each manifest of a collection once, in order. Append to `problems` what cannot be read."""
    seen = {address}
    waiting: list[tuple[Any, list[str]]] = []  # each member with the rights that it inherits

    def add_members(collection: Node, inherited: list[str]) -> None:
        new, rights = [], [*inherited, *rights_of(collection)]
        for member in members_of(collection):
            if (key := address_of(member)) not in seen:
                seen.add(key or f"member {len(seen)}")
                new.append((member, [*rights, *rights_of(member)] if isinstance(member, dict) else rights))
            if len(seen) > MOST_MEMBERS + 1:
                raise Stopped(f"{address}: has more than {MOST_MEMBERS:,} members; fetch a part of it")
        waiting.extend(reversed(new))

    add_members(top, [])
    if not waiting:
        raise ValueError(f"{address}: the collection is empty")
    while waiting:
        member, rights = waiting.pop()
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
            if isinstance(error, Unanswered):
                client.unanswered.add(error)
            if isinstance(error, Refused):
                client.closed.add(error)
            continue
        if is_collection(document):
            add_members(document, rights)
        else:
            yield Member(document, place, rights)


def fill_in_sequences(client: Client, manifest: Node, problems: list[str]) -> None:
    """Request the sequences that a manifest only links to, as version 2 prescribes for all but the first."""
    for sequence in nodes(manifest.get("sequences"))[:MOST_SEQUENCES]:
        if not sequence.get("canvases") and (address := address_of(sequence)):
            try:
                sequence.update(client.read_json(address)[0])
            except (Declined, Unanswered, ValueError) as error:
                if "canvases" not in sequence:  # an empty list may just mean what it says
                    problems.append(f"a further sequence of pages: {error}")


def _read_document(client: Client, address: str) -> Node:
    return parse_document(client.read(address, MOST_JSON_BYTES, JSON_TYPES)[0], address)
