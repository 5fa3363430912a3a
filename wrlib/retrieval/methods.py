"""Build the `Retriever` that a user names with `--method`, in a study file, or in a call of `load_retriever`.

Methods are listed as "module:name" and imported only when they are chosen, just like a user's plug-in. This keeps
start-up short, and lets `wrlib.dense` depend on this package and not the other way round.
"""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from wrlib.io.compute import choose_compute
from wrlib.io.files import user_path
from wrlib.io.model_files import find_model, load_description
from wrlib.io.plugins import is_plugin, not_among, resolve
from wrlib.retrieval.retriever import Retriever, as_retriever

BUILT_IN = {  # the methods that need no model file
    "sift-vlad": "wrlib.retrieval.sift_vlad:SiftVlad",
    "chance": "wrlib.retrieval.controls:Chance",
    "size-and-density": "wrlib.retrieval.controls:SizeAndDensity",
}
CONTROLS = ("chance", "size-and-density")  # those that ignore the handwriting
METHODS = ("dense", *BUILT_IN)
SHIPPED_MODEL = "wrlib.dense:SHIPPED"  # the model file of the method "dense"
LOADERS = {  # for each kind of model file, a function (path, compute) that returns its retriever
    "dense": "wrlib.dense:load_dense",
    "sift-vlad": "wrlib.retrieval.sift_vlad:SiftVlad.load",
    "patch": "wrlib.retrieval.patch_retriever:load_patch_retriever",
    "crop": "wrlib.retrieval.prediction:load_crop_retriever",
}


def load_retriever(method: Any = "dense", device: str = "auto", **settings: Any) -> Retriever:
    """Return the retriever for one of `METHODS`, a run's folder or model file, an .npz file, or `module:Class`.

    `method` may also be a class or a ready retriever. `settings` go to the class's constructor. A constructor that
    has a parameter `device` is given the chosen device, such as "cpu".
    """
    if device != "auto":
        choose_compute(device)  # raises for a GPU that cannot be used, whether or not this method needs one
    if (constructor := constructor_of(method)) is not None:
        return _construct(constructor, getattr(method, "__name__", method), device, settings)
    if settings:
        raise ValueError(f"{method} takes no settings, but was given {', '.join(settings)}")
    if not isinstance(method, str | Path):
        return as_retriever(method)
    if isinstance(method, str) and method.lower() == "dense":
        return _load_model(resolve_name(SHIPPED_MODEL), device)
    path = user_path(method)
    if path.suffix.lower() == ".npz":
        from wrlib.retrieval.stored_embeddings import StoredEmbeddings

        return StoredEmbeddings(path, partial(load_retriever, "dense", device))
    if not method or not path.exists():
        raise ValueError(
            f"the method is not a run's folder, a FILE.npz or my_module:MyClass, and {not_among(str(method), METHODS)}"
        )
    return _load_model(find_model(path), device)


def constructor_of(method: Any) -> Callable[..., Any] | None:
    """Return the class that builds this method, or None if the method is a file or a ready retriever."""
    if not isinstance(method, str):
        return method if isinstance(method, type) else None
    if method.lower() in BUILT_IN:
        return resolve_name(BUILT_IN[method.lower()])
    if not is_plugin(method):
        return None
    if not callable(constructor := resolve(method, {})):
        raise ValueError(f"{method} is not a class: name one that has a method embed_page(page)")
    return constructor


def takes_setting(method: Any, name: str) -> bool:
    """Whether the method's constructor has a parameter of this name."""
    constructor = constructor_of(method)
    return constructor is not None and name in inspect.signature(constructor).parameters


def _load_model(path: Path, device: str) -> Retriever:
    kind = load_description(path).get("kind")
    if kind not in LOADERS:
        raise ValueError(f"{path} holds a model for {kind}, which retrieves no writers")
    return resolve_name(LOADERS[kind])(path, choose_compute(device))


def _construct(build: Callable[..., Any], name: str, device: str, settings: dict[str, Any]) -> Retriever:
    signature = inspect.signature(build)
    if "device" in signature.parameters:
        settings = settings | {"device": str(choose_compute(device).device)}
    try:
        signature.bind(**settings)
    except TypeError as error:
        raise ValueError(f"{name} takes the settings ({', '.join(signature.parameters)}): {error}") from None
    return as_retriever(build(**settings))
