"""What a page's script needs in order to keep a reader's decisions, and to write them as a label file."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

# Okabe and Ito's colours, which stay distinct with colour blindness, and then some darker ones.
COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#332288",
    "#882255",
    "#666633",
)


def decidable(
    folder: Path,
    files: Sequence[str],
    hands: Sequence[tuple[str, Sequence[int]]],
    grouped: bool,
    links: Mapping[int, int] | None = None,
    apart: Mapping[int, Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Pages are places in `files`. A hand has a name and pages: its group's, the most typical first, or its query's.

    `links` (page -> hand) and `apart` are the decisions that she has made before.
    """
    content = {
        "files": list(files),
        "hands": [{"name": name, "pages": list(pages)} for name, pages in hands],
        "grouped": grouped,
        "links": {page: {hand: True} for page, hand in (links or {}).items()},
        "apart": apart or {},
    }
    # The same command finds the same decisions again, and a page with other content does not.
    digest = hashlib.sha256(ascii((str(folder), content)).encode()).hexdigest()
    return content | {"key": f"wrlib-{digest[:24]}", "colours": COLOURS}
