"""Download files, resuming after a break and waiting for busy servers.

`requests` is imported inside the functions, because loading a data set imports this module and needs no network.
"""

import hashlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from tqdm import tqdm

from wrlib import __version__

# Some hosts, Zenodo among them, are reported to refuse the default user agent of `requests`.
USER_AGENT = f"wrlib/{__version__} (a Python library for handwriting research)"
TIMEOUT_SECONDS = 30
ATTEMPTS = 3  # a download is given up after this many broken connections in a row that bring no new bytes
BUSY = (429, 503)  # the HTTP statuses with which a server asks for a pause
FAILING = (502, 504)  # the statuses with which a gateway says that the server behind it has failed
MOST_PAUSES = dict.fromkeys(BUSY, 6) | dict.fromkeys(FAILING, 3)  # how often one request may wait, by status
LONGEST_PAUSE_SECONDS = 120  # a download is given up if the server asks for a longer pause

Result = TypeVar("Result")


def download(url: str, target: Path, md5: str | None = None, progress: bool = True) -> Path:
    """Save `url` as `target`, unless that exists. The file is named `target`.part until it is whole and checked."""
    if target.exists():
        if md5 and md5_of(target) != md5:
            raise ValueError(f"{target}: its md5 is not {md5}; delete it to download it again")
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    part = target.with_name(f"{target.name}.part")
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():  # another process was faster
            return target
        with_retries(
            url,
            lambda: _append_rest(url, part, progress),
            f"Run the command again to resume, or save a copy of the file as {target}",
            lambda: part.stat().st_size if part.exists() else 0,
        )
        if md5 and (found := md5_of(part)) != md5:
            part.unlink()
            raise ValueError(f"{url}: the download has md5 {found}, not {md5}, and was discarded")
        part.replace(target)
    return target


def download_json(url: str, advice: str) -> Any:
    """Return the JSON document at `url`. `advice` ends the error message if the download fails."""
    import requests

    def request() -> Any:
        response = requests.get(url, headers={"User-Agent": USER_AGENT}, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
        return response.json()

    return with_retries(url, request, advice)


def with_retries(
    url: str, request: Callable[[], Result], advice: str, received: Callable[[], int] = int
) -> Result:
    """Call `request`, and repeat it after a broken connection, or after a pause if the server is busy or failing.

    `received` returns the number of bytes saved so far. A try that increases this number does not count as a failure.
    The final error is an OSError that ends with `advice`, and has the error of the last try as its cause.
    """
    import requests
    import urllib3

    failures, pauses, most = 0, 0, received()
    while True:
        try:
            return request()
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            response = error.response if isinstance(error, requests.HTTPError) else None
            status = None if response is None else response.status_code
            cause = f"HTTP status {status}" if status else type(error).__name__
            if received() > most:
                failures, pauses, most = 0, 0, received()
                continue
            if response is None and (failures := failures + 1) < ATTEMPTS:
                continue
            if response is not None and status in MOST_PAUSES:
                seconds = _pause(response.headers.get("Retry-After", ""), default=2**pauses)
                message = f"{cause}, with a pause of {seconds:.0f} s before the next try"
                if seconds > LONGEST_PAUSE_SECONDS:
                    cause = message
                elif (pauses := pauses + 1) <= MOST_PAUSES[status]:
                    tqdm.write(f"{url}: {message}", file=sys.stderr)
                    time.sleep(seconds)
                    continue
            kind = FileNotFoundError if status == 404 else OSError
            raise kind(f"could not download {url} ({cause}). {advice}") from error


def _pause(retry_after: str, default: float) -> float:
    """Return the seconds to wait according to a Retry-After header, which holds either seconds or a date."""
    import urllib3

    try:
        return urllib3.Retry().parse_retry_after(retry_after)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return default


def _append_rest(url: str, part: Path, progress: bool) -> None:
    """Request the bytes that the file `part` still lacks, and append them."""
    import requests

    have = part.stat().st_size if part.exists() else 0
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == 416 and have:  # the partial file is either complete or too long
            if response.headers.get("Content-Range") != f"bytes */{have}":
                part.unlink()
                _append_rest(url, part, progress)
            return
        response.raise_for_status()
        if response.status_code != 206:  # the server ignored the range, and starts again
            have = 0
        total = have + int(response.headers.get("Content-Length", 0))
        quiet = None if progress else True  # with None, tqdm shows its bar only in a terminal
        with (
            part.open("ab" if have else "wb") as file,
            tqdm(desc=part.stem, total=total, initial=have, unit="B", unit_scale=True, disable=quiet) as bar,
        ):
            # Unlike `iter_content`, `read1` does not lose the last piece when the connection drops.
            while chunk := response.raw.read1(1 << 16, decode_content=True):
                bar.update(file.write(chunk))


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
