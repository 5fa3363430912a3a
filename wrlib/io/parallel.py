"""Work on several pages at once. A page for each core is faster than all cores on one page."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Done = TypeVar("Done")
MOST_WORKERS = 4  # for work that holds a whole scan and a network's maps of it in memory


def parallel_map(
    work: Callable[[Item], Done], items: Iterable[Item], most_workers: int | None = MOST_WORKERS
) -> Iterator[Done]:
    """Like `map`, in a thread pool. It takes only a few items ahead, which bounds the memory.

    The workers share PyTorch's number of threads. With `most_workers=None` there is one for each.
    """
    threads = torch.get_num_threads()
    workers = min(threads, most_workers or threads)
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
