"""Read the next pages while the present one is being encoded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Read = TypeVar("Read")
READERS = 2


def read_ahead(read: Callable[[Item], Read], items: Iterable[Item]) -> Iterator[Read]:
    """Like `map`. Unlike a pool's own `map`, it holds only a few results at a time."""
    with ThreadPoolExecutor(READERS) as pool:
        started: deque[Future[Read]] = deque()
        for item in items:
            started.append(pool.submit(read, item))
            if len(started) > READERS:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
