"""Make the image libraries' warnings name the file that they are about.

Pages are read in threads, where `warnings.catch_warnings` is not safe. And Python shows a text only once, so
the name must be in it before it is filtered. Pillow's readers are therefore given a `warnings` of their own.
"""

import ctypes
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
def _libtiff_error(_decoder: bytes | None, template: bytes, _arguments: int) -> None:
    """libtiff prints its errors itself, and after some, such as a fax's bad lines, Pillow returns a picture."""
    cause = re.sub(r"%[\d.]*l*\w", "_", template.decode(errors="replace"))
    with suppress(Warning):  # raised if warnings are errors, and it cannot pass through C
        warn(f"the picture's data are damaged (libtiff: {cause})")


with suppress(AttributeError, OSError):  # on Windows, Pillow hides its libtiff
    ctypes.CDLL(vars(Image.core)["__file__"]).TIFFSetErrorHandler(_libtiff_error)
for _module in (Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin):
    vars(_module)["warnings"] = _NamingWarnings()
for _logger in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_logger).addFilter(_log_as_warning)
