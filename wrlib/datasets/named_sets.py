"""From what a user calls a data set, a name or a folder, to its title, its content and its fingerprint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from wrlib.io.download import find_folder

Content = TypeVar("Content")


@dataclass(frozen=True)
class Source(Generic[Content]):
    title: str
    read: Callable[[], Content]
    # Synthetic pixels vary with the version of OpenCV, so such a set's fingerprint is that of its recipe.
    recipe: str = ""


def find_source(
    name: str, named: Mapping[str, Source[Content]], read_folder: Callable[[Path], Content]
) -> Source[Content]:
    """One of the `named` sets, or else a user's folder, given as a path or under the folder of data sets."""
    if name in named:
        return named[name]
    folder = find_folder(name, named)
    return Source(folder.resolve().name, lambda: read_folder(folder))
