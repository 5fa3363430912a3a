"""The named sets of synthetic pages, rendered once into the cache."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image

from wrlib.datasets.synthetic import handwriting
from wrlib.io.files import atomic_write, cache_folder, content_hash, write_text


class Settings(NamedTuple):
    train_writers: int
    test_writers: int
    pages: int  # of each writer
    size: tuple[int, int]  # height, width
    seed: int


SYNTHETIC_SETS = {
    "synthetic-tiny": Settings(10, 6, 3, (144, 256), seed=1),
    "synthetic": Settings(30, 20, 3, (256, 384), seed=2),
}


def synthetic_fingerprint(name: str) -> str:
    """From the recipe, since the pixels may differ a little between versions of OpenCV."""
    return hashlib.sha256(repr((handwriting.VERSION, SYNTHETIC_SETS[name])).encode()).hexdigest()


def synthetic_folder(name: str) -> Path:
    """A folder with the collections `train` and `test`."""
    settings, files = SYNTHETIC_SETS[name], {}
    for writer in range(settings.train_writers + settings.test_writers):
        split = "train" if writer < settings.train_writers else "test"
        for page in range(settings.pages):
            files[f"{split}/{writer + 1:03}-{page + 1}.png"] = partial(_render, settings, writer, page)
    return rendered_folder(synthetic_fingerprint(name), files)


def rendered_folder(fingerprint: str, files: Mapping[str, Callable[[], np.ndarray]]) -> Path:
    """A folder in the cache with these pictures. Those that are missing or damaged are drawn again."""
    folder = cache_folder() / "synthetic" / fingerprint[:16]
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "hashes.json"
    with FileLock(folder / ".lock"):
        known, hashes = {}, {}
        with suppress(OSError, ValueError):
            known = json.loads(record.read_bytes())
        for name, render in files.items():
            path = folder / name
            if not path.exists() or content_hash(path) != known.get(name):
                with atomic_write(path) as temporary:
                    Image.fromarray(render()).save(temporary, compress_level=1)
            hashes[name] = content_hash(path)
        if hashes != known:
            write_text(record, json.dumps(hashes))
    return folder


def _render(settings: Settings, writer: int, page: int) -> np.ndarray:
    style = handwriting.Style.random(np.random.default_rng([settings.seed, writer]))
    rng = np.random.default_rng([settings.seed, writer, page + 1])
    return handwriting.render_page(style, handwriting.random_text(rng, 40), settings.size, rng)
