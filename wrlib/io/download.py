"""Where data sets live, and downloads that resume after a break and are verified before use.

Official archives that a user may hold as they came, or already unpacked.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import BaseFileLock, FileLock
from tqdm import tqdm

from wrlib.io.files import cache_folder
from wrlib.io.plugins import not_among

TIMEOUT_SECONDS = 30
ATTEMPTS = 3  # that bring nothing new
BUSY = (429, 503)  # the statuses with which a server asks for a pause
MOST_PAUSES = 6
LONGEST_PAUSE_SECONDS = 120

Result = TypeVar("Result")


class DataMissing(FileNotFoundError):
    """A named data set has not been fetched. An `optional` run that needs it is skipped."""


def data_root() -> Path:
    return Path(os.environ.get("WRLIB_DATA") or platformdirs.user_data_path("wrlib")).expanduser()


def find_folder(name: str, known: Iterable[str]) -> Path:
    """The data set `name`, which is none of the `known` ones: a path, or a folder under the data root."""
    for folder in (Path(name).expanduser(), data_root() / name):
        if name and folder.is_dir():
            return folder
    raise ValueError(f"there is no folder of that name, and the data set {not_among(name, known)}")


def download(url: str, target: Path, md5: str | None = None, progress: bool = True) -> Path:
    """Fetch `url` unless `target` exists. It appears only when whole; until then it is `target`.part."""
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


def with_retries(
    url: str, request: Callable[[], Result], advice: str, received: Callable[[], int] = int
) -> Result:
    """Calls `request` again after a dropped connection, and after the pause that a busy server asks for.

    A try after which `received` counts more bytes than ever before is not held against the limits.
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
            if response is not None and status in BUSY:
                seconds = _pause(response.headers.get("Retry-After", ""), default=2**pauses)
                cause += f", with a pause of {seconds:.0f} s before the next try"
                if (pauses := pauses + 1) <= MOST_PAUSES and seconds <= LONGEST_PAUSE_SECONDS:
                    tqdm.write(f"{url}: {cause}", file=sys.stderr)
                    time.sleep(seconds)
                    continue
            kind = FileNotFoundError if status == 404 else OSError
            raise kind(f"could not download {url} ({cause}). {advice}") from error


def unpack(archive: Path, folder: Path) -> None:
    """Add the contents of a zip archive to `folder`. Each top entry appears whole, or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unpacking-") as temporary:
        try:
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(temporary)  # checks each file's CRC, and keeps paths inside the folder
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{archive}: damaged archive ({error}); delete it and fetch it again") from None
        for entry in Path(temporary).iterdir():
            if entry.is_dir() and (folder / entry.name).is_dir():
                shutil.copytree(entry, folder / entry.name, dirs_exist_ok=True, copy_function=os.replace)
            else:
                entry.replace(folder / entry.name)


def _pause(retry_after: str, default: float) -> float:
    """The header Retry-After holds seconds or a date."""
    import urllib3

    try:
        return urllib3.Retry().parse_retry_after(retry_after)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return default


def _append_rest(url: str, part: Path, progress: bool) -> None:
    import requests

    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == 416 and have:  # nothing lies beyond what we have
            if response.headers.get("Content-Range") != f"bytes */{have}":
                part.unlink()
                _append_rest(url, part, progress)
            return
        response.raise_for_status()
        if response.status_code != 206:  # the server ignored the range, and starts again
            have = 0
        total = have + int(response.headers.get("Content-Length", 0))
        quiet = None if progress else True  # None: shown in a terminal only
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


def find_copy(home: Path, archive: str, folder: str) -> Path | None:
    """The archive's `folder`, or else the archive, in a data set's `home` or beside it."""
    # Unzipping by double click adds a folder that is named after the archive.
    names = (f"{Path(archive).stem}/{folder}", folder, archive)
    places = (place / name for name in names for place in (home, home.parent))
    return next((place for place in places if place.exists()), None)


def unpacked_folder(home: Path, archive: str, folder: str, fetch_name: str) -> Path:
    """The archive's `folder`, which is unpacked first if need be."""
    copy = find_copy(home, archive, folder)
    if copy is None:
        raise FileNotFoundError(
            f"{archive} is not in {home}: run `wrlib fetch {fetch_name}`, or put it or its folder {folder} there"
        )
    if copy.is_dir():
        return copy
    place = unpacking_place(home)
    if not (place / folder).is_dir():
        with unpacking_lock(place):
            if not (place / folder).is_dir():
                unpack(copy, place)
    if not (place / folder).is_dir():
        raise ValueError(f"{copy}: the archive has no folder {folder}")
    return place / folder


def unpacking_place(home: Path) -> Path:
    """A data set's `home` or, if that is read-only, a folder in the cache."""
    if os.access(home if home.exists() else home.parent, os.W_OK):
        return home
    return cache_folder() / "unpacked" / hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:16]


def unpacking_lock(place: Path) -> BaseFileLock:
    place.mkdir(parents=True, exist_ok=True)
    return FileLock(place / ".unpack.lock")
