"""Paths, content hashes, atomic writes, and a disk cache for arrays that are slow to compute."""

import hashlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that a user gave, with `~` expanded. Unlike `Path.expanduser`, it accepts `~draft.tif`."""
    return Path(os.path.expanduser(path))


def content_hash(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=4096)
def remembered_hash(path: Path, stamp: tuple[int, ...]) -> str:
    """Hash a file once for each `stamp` of its size and times, so that a PDF is not read again for each page."""
    return content_hash(path)


def folders_hash(*folders: Path) -> str:
    """Hash the bytes and relative names of all visible files under the folders. Moving a folder keeps its hash."""
    digest = hashlib.sha256()
    for folder in folders:
        for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*")):
            if "/." not in f"/{name}" and (folder / name).is_file():
                digest.update(os.fsencode(name) + content_hash(folder / name).encode())
    return digest.hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. It replaces `path` only if the block ends without an error."""
    path = user_path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the user's file
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically."""
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("wrlib")


def cached_arrays(kind: str, key: object, compute: Callable[[], dict[str, Any]]) -> dict[str, np.ndarray]:
    """Return the arrays that are cached under `key`, or call `compute` and cache its result.

    `key` must hold everything that the result depends on: the inputs' content hashes and the settings.
    """
    path = cache_folder() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"
    # An entry that is missing, or damaged (the archive has checksums), is computed again.
    damage = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
    with suppress(*damage), np.load(path) as stored:
        return dict(stored)
    arrays = compute()
    # If the cache is full or read-only, the result is returned all the same.
    with suppress(OSError), atomic_write(path) as temporary:
        np.savez(temporary, **arrays)
    return arrays
