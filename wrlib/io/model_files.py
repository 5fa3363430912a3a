"""Model files: tensors in the safetensors format, with a JSON description. Loading one executes no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from wrlib.io.files import atomic_write, user_path

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 1


def save_model(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, "description": description})
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(plain, {"wrlib": header}))


def find_model(place: Path | str) -> Path:
    """Return the path of a model file, given the file itself or the folder of its run."""
    place = user_path(place)
    path = place / MODEL_FILE if place.is_dir() else place
    if not path.is_file():
        raise FileNotFoundError(
            f"{place} holds no model: give the folder of one finished run, with a {MODEL_FILE}"
        )
    return path


def is_own_model(path: Path) -> bool:
    """Whether this is a model file or run folder from wrlib, as opposed to another library's weights."""
    if path.suffix != ".safetensors" or not path.is_file():
        return (path / MODEL_FILE).is_file()
    with safe_open(path, "pt") as file:
        return "wrlib" in (file.metadata() or {})


def load_description(path: Path) -> dict[str, Any]:
    """Return a model file's description without reading its tensors."""
    with _opened(path) as (_, description):
        return description


def load_model(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a model file's tensors, on the CPU, and its description."""
    with _opened(path) as (file, description):
        return {name: file.get_tensor(name) for name in file.keys()}, description  # noqa: SIM118 (not a dict)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[safe_open, dict[str, Any]]]:
    """Yield the open file and its description. Raise `ValueError` if it is damaged or of a newer format."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["wrlib"])
            if (version := header["format_version"]) > FORMAT_VERSION:
                raise ValueError(f"{path} has format version {version}: upgrade wrlib to open it")
            yield file, header["description"]
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is not a wrlib model ({error})") from error


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Put `prefix` before each tensor's name, so that several parts of a model can share one file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with that prefix removed. This undoes `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
