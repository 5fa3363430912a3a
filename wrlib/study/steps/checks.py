"""Check a run's settings before it starts, so that a long study does not fail halfway.

The notebooks call these functions in their cells with the tag `checks`. Each raises a ValueError that names the
settings at fault. Most try the real network on a few random inputs, so the network's own checks need not be repeated
here. They download nothing, and leave PyTorch's random generator as it was.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wrlib.datasets.writer_sets import first_writers, load_writer_set, unlabelled_pages
from wrlib.io.plugins import name_of, resolve
from wrlib.losses import LOSSES, build_loss
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.classifiers import SMALL_CNN, Classifier
from wrlib.models.pretrained import WeightsUnavailable, imagenet_hub_name
from wrlib.models.segmenters import Segmenter
from wrlib.study.steps.patches import INITIAL_PATCHES, build_model
from wrlib.training.patch_tasks import HEAD_WIDTH


@contextmanager
def trial(**settings: Any) -> Iterator[None]:
    """Turn any failure of the block into a ValueError that names these settings."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    except WeightsUnavailable:
        raise
    except Exception as error:
        named = ", ".join(
            f"{k} = {name_of(v, {}) if callable(v) else v}" for k, v in settings.items() if v != ""
        )
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ValueError(f"{named}: {kind}{error}") from error


def local_weights(weights: str, network: str) -> str:
    """Return the weights with which to try `network` without a download: `weights` if it is a file, else "scratch".

    Raise WeightsUnavailable if `weights` is neither a file nor a name that could be downloaded.
    """
    if Path(weights).is_file():
        return weights
    if weights == "imagenet":
        try:
            imagenet_hub_name(network)
        except WeightsUnavailable as error:
            raise WeightsUnavailable(f"weights is imagenet, but {error}") from None
    elif weights != "scratch":
        is_file_name = (
            Path(weights).suffix in (".safetensors", ".pth", ".pt", ".bin") or Path(weights).exists()
        )
        if is_file_name or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights):
            raise WeightsUnavailable(
                f"weights = {weights!r} is not scratch, imagenet, a file or a hub name such as timm/resnet18.a1_in1k"
            )
    return "scratch"


def check_patience(patience: int, epochs: int) -> None:
    if patience and not epochs:
        raise ValueError("patience counts epochs, so it needs `epochs` as its cap")


def check_batch_size(batch_size: int) -> None:
    if batch_size < 2:
        raise ValueError(f"batch_size is {batch_size}, but training needs at least 2")


def check_patch_model(aggregator: Any, weights: str = "scratch", **settings: Any) -> None:
    """Check that the encoder, aggregator and weights fit together. The arguments are those of `new_model`."""
    encoder, width = settings.get("encoder", ""), settings.get("width", 64)
    kind = resolve(aggregator, AGGREGATORS)
    if not isinstance(kind, nn.Module) and not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError(f"aggregator = {name_of(aggregator, {})} is not an nn.Module class. Is it a loss?")
    if not encoder and weights != "scratch" and not Path(weights).is_file() and width != 64:
        local_weights(weights, "resnet18")
        raise ValueError(
            f"weights = {weights} are those of ResNet-18, which needs width 64, but width is {width}"
        )
    if weights == "imagenet" and ":" in name_of(encoder, {}):
        raise ValueError("weights is imagenet, but your own encoder takes them only from a file")
    named = {name: value for name, value in settings.items() if value}
    with trial(aggregator=aggregator, **named, weights=weights):
        model = build_model(aggregator, **settings).start_from(local_weights(weights, encoder or "resnet18"))
        mask = torch.tensor([[True] * 4, [True] * 3 + [False]])
        features = model.eval().encode(torch.rand(7, 32, 32) < 0.3, mask)
        fit: Any = getattr(model.aggregator, "fit", None)
        if fit and isinstance(kind, type):  # fitting would change a module that the user built
            fit(torch.randn(INITIAL_PATCHES, features.shape[2]), 0)
        if isinstance(kind, type):
            embeddings = model.aggregator(features, mask)
            if not isinstance(embeddings, torch.Tensor) or embeddings.ndim != 2 or len(embeddings) != 2:
                raise ValueError("an aggregator maps features (pages, patches, D) and a mask to (pages, E)")


def check_loss(loss: Any, loss_settings: Mapping[str, Any], batch_size: int) -> None:
    """Check that the loss takes these settings, and returns a finite scalar for random embeddings."""
    check_batch_size(batch_size)
    with trial(loss=loss, **{f"loss.{name}": value for name, value in loss_settings.items()}):
        function = build_loss(resolve(loss, LOSSES), HEAD_WIDTH, batch_size, loss_settings)
        embeddings = torch.randn(2 * batch_size, HEAD_WIDTH, requires_grad=True)
        with torch.enable_grad():
            terms = function(embeddings, torch.arange(batch_size).repeat_interleave(2))
        terms = terms if isinstance(terms, dict) else {"loss": terms}
        if "loss" not in terms or not all(isinstance(t, torch.Tensor) and not t.ndim for t in terms.values()):
            raise ValueError("a loss returns a scalar tensor, or named ones with the total as 'loss'")
        if not terms["loss"].isfinite():
            raise ValueError("the loss is not finite on random embeddings")


@cache
def check_writer_set(data: str, by_page: bool = False, train_writers: int = 0, unlabelled: str = "") -> None:
    """Check that two writers are left to train on, once the validation writers are held out.

    With `by_page`, for a loss that needs no writer labels, two pages are enough.
    """
    with (
        trial(data=data, train_writers=train_writers or "", unlabelled=unlabelled),
        suppress(FileNotFoundError),
    ):
        writer_set = load_writer_set(data)  # a missing download is reported when the run is identified
        pages = first_writers(writer_set.train, train_writers)
        pages += unlabelled_pages(unlabelled, writer_set, pages)
        if len(pages if by_page else {page.writer for page in pages}) < 2:
            raise ValueError("training needs at least two writers, or for vicreg two pages")


def check_classifier(network: str, weights: str, side: int) -> None:
    """Check that the classifier takes these weights, and pictures of `side` pixels."""

    def attempt() -> None:
        model = Classifier(network, 2, side)
        own = weights if network == SMALL_CNN else local_weights(weights, network)
        model.start_from(own, torch.zeros(3), torch.ones(3))
        model.heads(torch.zeros(2, model.side, model.side, 3))

    with trial(network=network, side=side, weights=weights):
        _without_memory(attempt)


def check_segmenter(network: str, encoder: str, weights: str, side: int) -> None:
    """Check that the segmenter takes this encoder and these weights, and crops of `side` pixels."""

    def attempt() -> None:
        model = Segmenter(network, encoder, side)
        name = getattr(model.body, "encoder_name", "")
        model.start_from(local_weights(weights, name) if name else weights)(torch.zeros(2, side, side, 3))

    with trial(network=network, encoder=encoder, side=side, weights=weights):
        _without_memory(attempt)


def _without_memory(attempt: Callable[[], None]) -> None:
    """Call `attempt` on PyTorch's meta device, which computes only shapes and so needs no memory.

    That device lacks some operations, so an attempt that fails there is repeated on the CPU.
    """
    try:
        with torch.device("meta"):
            attempt()
    except Exception:
        attempt()
