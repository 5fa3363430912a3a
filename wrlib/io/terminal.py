"""Keep the control characters of file names and labels away from the terminal.

A name can hold escape sequences that recolour or erase earlier output, or a newline that fakes a line of results. The
`wrlib` command therefore writes through `GuardedStream`, which shows such characters as `\\x1b`, `\\n` and so on.

The stream cannot tell a name's newline from an intended one, so it keeps only the newline that ends a write. Text of
several lines must be built with `join_lines`, and printed as it is: an f-string around it makes it plain text again.
"""

import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO

# The C0 and C1 controls, Unicode's line separators, and the codes that override the direction of text.
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# What tqdm writes to move the cursor: a carriage return before a bar, or a write that only moves down or up.
PROGRESS_BAR_MOVE = re.compile(r"\r|(\n+|(\x1b\[A)+)\Z")


class _Printable(str):
    """Text that is already escaped. Any newline in it is an intended line end."""

    def __str__(self) -> str:
        return self  # `print` and exceptions call `str`, which would otherwise drop this type


def printable(message: object) -> str:
    """Return the message as text, with its control characters escaped."""
    text = str(message)
    if isinstance(text, _Printable):
        return text
    return _Printable(CONTROL.sub(lambda found: ascii(found[0])[1:-1], text))


def join_lines(lines: Iterable[object]) -> str:
    """Join lines with newlines that reach the terminal, and escape the control characters within each line."""
    return _Printable("\n".join(map(printable, lines)))


def say(message: object) -> None:
    """Print a note or an error for the user on standard error."""
    print("wrlib:", printable(message), file=sys.stderr)


class GuardedStream:
    """Wraps standard output or standard error, and escapes the control characters in all that is written.

    With `progress_bars`, tqdm's cursor movements are not escaped. With `newlines`, no newline is escaped, which
    suits the output of a user's own code.
    """

    def __init__(self, stream: TextIO, progress_bars: bool = False, newlines: bool = False) -> None:
        self._stream, self._progress_bars, self._newlines = stream, progress_bars, newlines

    def write(self, text: str) -> int:
        self._stream.write(text if isinstance(text, _Printable) else self._escaped(text))
        return len(text)

    def _escaped(self, text: str) -> str:
        if self._progress_bars and (move := PROGRESS_BAR_MOVE.match(text)):
            return _Printable(move[0] + printable(text[move.end() :]))
        return join_lines(re.split(r"\n" if self._newlines else r"\n\Z", text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
