"""`wrlib evaluate`: score a method, by name or by the folder of its run, on a labelled collection."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wrlib.io.choices import not_among
from wrlib.io.compute import choose_compute
from wrlib.io.files import content_hash
from wrlib.io.model_files import find_model, load_model
from wrlib.metrics.retrieval import retrieval_scores
from wrlib.pages.collections import read_collection, writers_of
from wrlib.pages.scans import Page

METHODS = ("dense", "sift-vlad")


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
        _say(f"{train} holds pages of the gallery itself, which flatters the scores")
    elif shared := sorted(set(writers_of(training)) & set(writers)):
        _say(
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
    """A row for each page. A method is imported only when chosen: each takes seconds to load."""
    path = None if method.lower() in METHODS else find_model(Path(method))
    tensors, description = load_model(path) if path else ({}, {"kind": method.lower()})
    kind = description.get("kind")
    if kind == "sift-vlad":
        from wrlib.retrieval import exemplar_svm, sift_vlad

        if not path:
            if not training:
                _say("the vocabulary is fitted on the gallery itself; give other pages with --train")
            sample = sift_vlad.sample_descriptors(training or pages, sift_vlad.VOCABULARY_SAMPLE, 0)
            return sift_vlad.encode_pages(pages, sift_vlad.fit_centres(sample, 100))
        encoded = sift_vlad.encode_pages(pages, tensors["centres"].numpy(), description["pooling"])
        return (
            exemplar_svm.exemplar_svms(encoded, tensors["negatives"].numpy())
            if "negatives" in tensors
            else encoded
        )
    if kind == "patch" and path:
        from wrlib.retrieval.patch_embedding import load_patch_retriever
        from wrlib.sampling.patches import PatchBank

        retriever = load_patch_retriever(path, choose_compute())
        if training and retriever.whitening:
            retriever.fit_whitening(
                PatchBank(training, retriever.compute.device), len(retriever.whitening.scales)
            )
        return retriever(pages)
    if training:
        _say(f"--train is not used: {method} comes with all that it needs")
    if kind == "dense":
        from wrlib.io.parallel import parallel_map
        from wrlib.pages.writing import read_writing
        from wrlib.retrieval.dense import load_dense

        dense = load_dense(path)
        return np.vstack(list(parallel_map(lambda page: dense.embed([read_writing(page).ink]), pages)))
    if kind == "crop" and path:
        from wrlib.retrieval.prediction import load_network, mean_outputs
        from wrlib.sampling.pictures import Pictures

        model = load_network(path)
        return mean_outputs(model, Pictures(pages, model.side), choose_compute())
    raise ValueError(f"{method} holds a model for {kind}, which retrieves no writers")


def _say(message: str) -> None:
    print(f"wrlib: {message}", file=sys.stderr)
