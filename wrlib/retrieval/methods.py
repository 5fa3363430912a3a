"""From the name of a method, or a model's file, to its `Retriever`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wrlib.io.compute import choose_compute
from wrlib.io.model_files import find_model, load_description
from wrlib.io.plugins import is_plugin, not_among, resolve
from wrlib.retrieval.retriever import Retriever, as_retriever

METHODS = ("dense", "sift-vlad")


def load_retriever(method: Any = "dense", device: str = "auto", **settings: Any) -> Retriever:
    """`method` is one of `METHODS`, a run's folder or model file, an .npz file, or `module:Class`.

    In Python it may also be the class itself, or a retriever. `settings` go to the constructor of a user's class
    or of `SiftVlad`. A user's constructor that has a parameter `device` is given the chosen one, such as "cpu".
    """
    if isinstance(method, type):
        return _construct(method, method.__name__, device, settings)
    if isinstance(method, str) and method.lower() == "sift-vlad":
        from wrlib.retrieval.sift_vlad import SiftVlad  # each method is imported only when chosen

        return _construct(SiftVlad, method, device, settings)
    if isinstance(method, str) and is_plugin(method):
        return _construct(resolve(method, {}), method, device, settings)
    if settings:
        raise ValueError(f"{method} takes no settings, but was given {', '.join(settings)}")
    if not isinstance(method, str | Path):
        return as_retriever(method)
    if isinstance(method, str) and method.lower() == "dense":
        return _load_model("dense", None, device)
    path = Path(method)
    if path.suffix.lower() == ".npz":
        from wrlib.retrieval.stored_embeddings import StoredEmbeddings

        return StoredEmbeddings(path, device)
    if not method or not path.exists():
        raise ValueError(
            f"the method is not a run's folder, a FILE.npz or my_module:MyClass, and {not_among(str(method), METHODS)}"
        )
    path = find_model(path)
    return _load_model(load_description(path).get("kind"), path, device)


def _load_model(kind: str | None, path: Path | None, device: str) -> Retriever:
    if kind == "dense":
        from wrlib.dense.retriever import SHIPPED, load_dense

        return load_dense(path or SHIPPED, choose_compute(device))
    assert path
    if kind == "sift-vlad":
        from wrlib.retrieval.sift_vlad import SiftVlad

        return SiftVlad.load(path)
    if kind == "patch":
        from wrlib.retrieval.patch_retriever import load_patch_retriever

        return load_patch_retriever(path, choose_compute(device))
    if kind == "crop":
        from wrlib.retrieval.prediction import CropRetriever, load_network

        compute = choose_compute(device)
        return CropRetriever(load_network(path, compute), compute)
    raise ValueError(f"{path} holds a model for {kind}, which retrieves no writers")


def _construct(build: Callable[..., Any], name: str, device: str, settings: dict[str, Any]) -> Retriever:
    if not callable(build):
        raise ValueError(f"{name} is not a class: name one that has a method embed_page(page)")
    signature = inspect.signature(build)
    if "device" in signature.parameters:
        settings = settings | {"device": str(choose_compute(device).device)}
    try:
        signature.bind(**settings)
    except TypeError as error:
        raise ValueError(f"{name} takes the settings ({', '.join(signature.parameters)}): {error}") from None
    return as_retriever(build(**settings))
