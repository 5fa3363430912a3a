"""Hand a study's dotted settings, such as `loss.margin: [0.1, 0.5]`, to the runs whose methods take them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from wrlib.study.method_settings import SUFFIX, signature_of
from wrlib.study.parameters import Notebook


class Sweeps:
    """Remembers which settings were taken, since one that no run takes is a mistake."""

    def __init__(self) -> None:
        self._refusals: dict[tuple[str, str], dict[str, None]] = {}
        self._taken: set[tuple[str, str]] = set()

    def expand(
        self, notebook: Notebook, point: dict[str, Any], layers: Mapping[str, Mapping[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """`layers` holds the dotted settings by where they are written; later layers win."""
        axes = {}
        for where, layer in layers.items():
            for dotted, value in layer.items():
                role, _, name = dotted.partition(".")
                signature = signature_of(role, point)
                if not signature.takes(name):
                    self._refusals.setdefault((where, dotted), {})[signature.refusal(name)] = None
                    continue
                self._taken.add((where, dotted))
                axes[role, name] = choices(dotted, value, signature.takes_list(name))
        for values in itertools.product(*axes.values()):
            own = dict(point)
            for (role, name), value in zip(axes, values, strict=True):
                own[role + SUFFIX] = own[role + SUFFIX] | {name: value}
            yield notebook.with_checked_settings(own)

    def untaken(self) -> Iterator[tuple[str, str]]:
        """Where each setting that no run took is written, and why it was not taken."""
        for key, refusals in self._refusals.items():
            if key not in self._taken:
                yield key[0], "; ".join(refusals)


def choices(name: str, value: Any, takes_list: bool) -> list[Any]:
    """A list is an axis, unless the parameter itself takes one. Then a list of lists is."""
    if value == []:
        raise ValueError(f"{name} is an empty list")
    return value if isinstance(value, list) and (not takes_list or isinstance(value[0], list)) else [value]
