"""Process-wide settings of the memory allocator and the garbage collector that make wrlib faster."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Make glibc keep freed memory. Otherwise it goes back to the system, and each batch pays for new page faults."""
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in ((M_MMAP_THRESHOLD, 32), (M_TRIM_THRESHOLD, 256), (M_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(setting, megabytes << 20)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector while PyTorch is imported, and exempt the imported objects from later passes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
