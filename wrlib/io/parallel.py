"""Work on several pages at once. A page for each core is faster than all cores on one page."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Done = TypeVar("Done")
MOST_WORKERS = 4  # each holds a whole scan in memory


def parallel_map(work: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
    """Like `map`. Unlike a pool's own `map`, it takes only a few items ahead."""
    threads = torch.get_num_threads()
    workers = min(threads, MOST_WORKERS)
    try:
        with ThreadPoolExecutor(
            workers, initializer=torch.set_num_threads, initargs=(threads // workers,)
        ) as pool:
            started: deque[Future[Done]] = deque()
            for item in items:
                started.append(pool.submit(work, item))
                if len(started) > 2 * workers:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
    finally:
        torch.set_num_threads(threads)
