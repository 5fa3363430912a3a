"""Where data sets live, and downloads that resume after a break and are verified before use."""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import platformdirs
from filelock import FileLock
from tqdm import tqdm

from wrlib.io.choices import not_among

TIMEOUT_SECONDS = 30
ATTEMPTS = 3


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
    import requests

    if target.exists():
        if md5 and md5_of(target) != md5:
            raise ValueError(f"{target}: its md5 is not {md5}; delete it to download it again")
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    part = target.with_name(f"{target.name}.part")
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():  # another process was faster
            return target
        for attempt in range(1, ATTEMPTS + 1):
            try:
                _append_rest(url, part, progress)
                break
            except requests.RequestException as error:
                status = error.response.status_code if isinstance(error, requests.HTTPError) else None
                if status or attempt == ATTEMPTS:
                    cause = f"HTTP status {status}" if status else type(error).__name__
                    raise (FileNotFoundError if status == 404 else OSError)(
                        f"could not download {url} ({cause}). Run the command again to resume, "
                        f"or save a copy of the file as {target}"
                    ) from error
        if md5 and (found := md5_of(part)) != md5:
            part.unlink()
            raise ValueError(f"{url}: the download has md5 {found}, not {md5}, and was discarded")
        part.replace(target)
    return target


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
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
