"""Process several pages at once in threads. One page on each core is faster than all cores on one page."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import torch

Item = TypeVar("Item")
Done = TypeVar("Done")
MOST_WORKERS = 4  # the default limit, since each worker may hold a whole scan and its feature maps in memory


def parallel_map(
    work: Callable[[Item], Done], items: Iterable[Item], most_workers: int | None = MOST_WORKERS
) -> Generator[Done, None, None]:
    """Like `map`, in a thread pool. It reads only a few items ahead, which bounds the memory.

    The threads of PyTorch and of OpenCV are divided among the workers. With `most_workers=None`, there is one worker
    per PyTorch thread.
    """
    threads = torch.get_num_threads()
    workers = min(threads, most_workers or threads)
    image_threads = cv2.getNumThreads()
    cv2.setNumThreads(max(1, image_threads // workers))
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
        cv2.setNumThreads(image_threads)
