"""`wrlib evaluate`: score a method, by name or by the folder of its run, on a labelled collection."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wrlib.io.choices import not_among
from wrlib.io.files import content_hash
from wrlib.metrics.retrieval import retrieval_scores
from wrlib.pages.collections import read_collection, writers_of
from wrlib.pages.scans import Page
from wrlib.retrieval.methods import METHODS, load_retriever
from wrlib.retrieval.retriever import embed_collection, fit_retriever, say


def evaluate_folder(
    folder: Path,
    method: str = "dense",
    train: Path | None = None,
    labels: Path | None = None,
    rerank: bool = False,
) -> dict[str, float]:
    """With `rerank`, `top1` and `map` are the re-ranked scores, and the plain ones start with `plain_`."""
    if method.lower() not in METHODS and not Path(method).exists():
        raise ValueError(f"--method is not a run's folder, and the method {not_among(method, METHODS)}")
    pages = read_collection(folder, labels)
    writers = writers_of(pages)
    if len(set(writers)) in (1, len(pages)):
        raise ValueError(
            f"{folder}: {'all pages have one writer' if len(set(writers)) == 1 else 'no writer has a second page'}, "
            "so there is nothing to score. The writer is the label file's, else the subfolder's name, else the "
            "file name up to its first '-'"
        )
    training = read_collection(train, writers_required=False) if train else []
    if training and {content_hash(p.path) for p in training} & {content_hash(p.path) for p in pages}:
        say(f"{train} holds pages of the gallery itself, which flatters the scores")
    elif shared := sorted(set(writers_of(training)) & set(writers)):
        say(
            f"these writers are in both {train} and {folder}, which flatters the scores: {', '.join(shared[:10])}"
        )
    embeddings = embed_pages(pages, method, training)
    scores = retrieval_scores(embeddings, writers, [page.name for page in pages])
    if not rerank:
        return scores.as_dict()
    from wrlib.retrieval.rerank import rerank as by_graph

    plain = {"plain_top1": scores.top1, "plain_map": scores.map}
    return retrieval_scores(by_graph(embeddings), writers).as_dict() | plain


def embed_pages(pages: Sequence[Page], method: str = "dense", training: Sequence[Page] = ()) -> np.ndarray:
    retriever = load_retriever(method)
    if training:
        fit_retriever(retriever, training)
    return embed_collection(retriever, pages, strict=True).embeddings
