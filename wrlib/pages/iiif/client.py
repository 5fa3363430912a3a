"""Requests that a library can live with: named, spaced out, limited in size, and ended by a refusal."""

import math
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from wrlib import __version__
from wrlib.io.download import BUSY, TIMEOUT_SECONDS, with_retries

USER_AGENT = f"wrlib/{__version__} (IIIF client for handwriting research)"
PAUSE_SECONDS = 1.0
PAUSES_BY_HOST = {"gallica.bnf.fr": 12.0, "127.0.0.1": 0.0, "::1": 0.0, "localhost": 0.0}
FORBIDDEN = (401, 403)
LONGEST_ANSWER_SECONDS = 600
MOST_UNANSWERED = 5  # addresses in a row


class Stopped(OSError):
    """To go on would be rude or pointless."""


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
    """Every request passes through here, also each retry and each step of a redirect."""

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
            response.close()  # or requests would read its body, however long
        return response
