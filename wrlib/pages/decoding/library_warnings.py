"""Make the image libraries' warnings name the file that they are about.

Pages are read in threads, where `warnings.catch_warnings` is not safe. And Python shows a text only once, so
the name must be in it before it is filtered. Pillow's readers are therefore given a `warnings` of their own.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

_prefix: ContextVar[str] = ContextVar("prefix", default="")


@contextmanager
def naming_warnings(name: object) -> Iterator[None]:
    """Within this, and in this thread alone, the libraries' warnings start with `name`."""
    token = _prefix.set(f"{name}: ")
    try:
        yield
    finally:
        _prefix.reset(token)


def warn(message: Any, category: type[Warning] | None = None, stacklevel: int = 1, **others: Any) -> None:
    """`warnings.warn`, with the name of the file that is being read."""
    named = f"{_prefix.get()}{message}" if isinstance(message, str) else message
    warnings.warn(named, category, stacklevel=stacklevel + 1, **others)


class _NamingWarnings:
    def __getattr__(self, name: str) -> Any:
        return warn if name == "warn" else getattr(warnings, name)


def _log_as_warning(record: logging.LogRecord) -> bool:
    if not _prefix.get() or record.levelno < logging.WARNING:
        return True
    warn(record.getMessage())
    return False


for _module in (Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin):
    vars(_module)["warnings"] = _NamingWarnings()
for _logger in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_logger).addFilter(_log_as_warning)
