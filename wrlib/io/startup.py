"""Settings of the whole process that save time."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def keep_freed_memory() -> None:
    """By default glibc hands freed tensors back to the system, and the next batch faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in ((M_MMAP_THRESHOLD, 32), (M_TRIM_THRESHOLD, 256), (M_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(setting, megabytes << 20)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector off the objects that PyTorch's import makes, meanwhile and at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
