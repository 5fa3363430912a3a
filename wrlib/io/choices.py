"""The message for a name that is not among the valid ones."""

import difflib
from collections.abc import Iterable

LISTED = 40  # more choices than this would bury the hint


def not_among(word: object, choices: Iterable[object]) -> str:
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{word!r} is unknown.{hint}" + (
        f" Choose from: {', '.join(names)}." if len(names) <= LISTED else ""
    )
