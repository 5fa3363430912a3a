"""Find the pages of an index that are the same picture, so that grouping and attribution count them once.

The embeddings cannot tell: a smaller copy of a page is no closer to it than the next page by its hand. So every scan
gets a tiny sketch, which is kept in the cache. Pages whose sketches agree are then compared by their thumbnails.
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress

import cv2
import numpy as np
import torch
from torch.nn.functional import normalize
from tqdm import tqdm

from wrlib.io.files import cached_arrays
from wrlib.io.parallel import parallel_map
from wrlib.search.index import Index
from wrlib.search.queries import is_same_picture, thumbnail
from wrlib.search.store import read_file_state

SIDE = 24  # a sketch has SIDE × SIDE pixels
LEAST_CORRELATION = 0.9  # of two sketches whose thumbnails are worth comparing
BLOCK_ROWS = 1024
NUMBERING = re.compile(r"\d+[rv]?")


def find_copies(index: Index) -> dict[int, int]:
    """Map the row of each copy to the row of its original.

    Of the same pictures, the original is the one that is named like the most other scans, since it keeps its place in
    the book. If that leaves a choice, it is the one in the largest file.
    """
    patterns = [NUMBERING.sub("#", page.name.rpartition("/")[2]) for page in index.pages]
    counts = Counter(patterns)
    namesakes = [counts[pattern] for pattern in patterns]
    same_bytes, states, places = defaultdict(list), list(index.file_states), list(index.places)
    for row in sorted(range(len(states)), key=lambda row: -namesakes[row]):
        same_bytes[states[row].scan_hash, places[row][1]].append(row)
    firsts = [rows[0] for rows in same_bytes.values()]
    read = parallel_map(lambda row: _sketch(index, row), firsts)
    sketches, sizes = zip(*tqdm(read, "looking for copies", len(firsts), delay=2), strict=True)
    order = np.lexsort((-np.array(sizes), -np.array(namesakes)[firsts]))
    rows, pictures = [firsts[n] for n in order], torch.from_numpy(np.stack(sketches)[order])

    def is_copy(pair: tuple[int, int]) -> bool:
        with suppress(ValueError, OSError):
            return is_same_picture(*(thumbnail(index.pages[row]) for row in pair))
        return False

    suspects = [(rows[one], rows[other]) for one, other in _most_alike(pictures)]
    copies: dict[int, int] = {}
    for (copy, original), agrees in zip(suspects, parallel_map(is_copy, suspects), strict=True):
        if agrees:
            copies[copy] = copies.get(original, original)
    for first, *others in same_bytes.values():
        copies |= dict.fromkeys(others, copies.get(first, first))
    return dict(sorted(copies.items()))


def _sketch(index: Index, row: int) -> tuple[np.ndarray, int]:
    """Return a page's sketch and the size of its file. A scan that has changed or gone gets an empty sketch."""
    page, indexed = index.pages[row], index.file_states[row]

    def compute() -> dict[str, np.ndarray]:
        return {"sketch": cv2.resize(thumbnail(page), (SIDE, SIDE), interpolation=cv2.INTER_AREA)}

    with suppress(ValueError, OSError):
        if read_file_state(page.path, indexed).scan_hash == indexed.scan_hash:
            key = indexed.scan_hash, page.frame, SIDE
            return cached_arrays("sketches", key, compute)["sketch"], page.path.stat().st_size
    return np.zeros((SIDE, SIDE), np.float32), 0


def _most_alike(sketches: torch.Tensor) -> list[tuple[int, int]]:
    """Pair each sketch with the earlier one that is most like it at any quarter turn, if they correlate enough."""
    flat, pairs = normalize(sketches.flatten(1)), []
    for start in range(0, len(flat), BLOCK_ROWS):
        block = flat[start : start + BLOCK_ROWS].view(-1, SIDE, SIDE)
        turned = (block.rot90(turns, (1, 2)).flatten(1) @ flat[: start + BLOCK_ROWS].T for turns in range(4))
        best, places = torch.stack(list(turned)).abs_().amax(0).tril(start - 1).max(1)
        pairs += [(start + n, int(places[n])) for n in np.flatnonzero(best > LEAST_CORRELATION).tolist()]
    return pairs
