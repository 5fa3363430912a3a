"""The scaling curves of Mattick et al.: how the scores fall as the gallery grows by 10 writers at a time."""

import warnings
from typing import Any

import numpy as np

from wrlib.metrics.ranking import expected_precision, similarity_rows
from wrlib.metrics.retrieval import number_writers

MAX_SIZES = 100  # the most points on a curve; above 1,000 writers they lie more than 10 writers apart


def scaling_curves(embeddings: Any, writers: Any, shuffles: int = 20, seed: int = 0) -> dict[str, np.ndarray]:
    """Return leave-one-out Top-1 and mAP for galleries of the first 10, 20, ... writers.

    The result holds `writers` (sizes,), the sizes of the galleries, and `top1` and `map` as (1 + shuffles, sizes).
    Their first row takes the writers in canonical order (by name), and the others in random orders. A gallery
    without a query scores NaN.

    Each query is ranked only once, by counting how many pages of each writer outrank each of its matches. A match's
    rank in any gallery is the sum of these counts over the gallery's writers.
    """
    numbers = number_writers(embeddings, writers)
    count, rng = numbers.max() + 1, np.random.default_rng(seed)
    step = 10 * -(-count // (10 * MAX_SIZES))
    sizes = np.append(np.arange(step, count, step), count)
    places = np.stack([np.arange(count), *(rng.permutation(count) for _ in range(shuffles))], axis=1)
    member = (places[:, :, None] < sizes).reshape(count, -1).astype(np.float32)  # (writers, galleries)

    pages_of = np.bincount(numbers)
    totals = np.zeros((2, member.shape[1]))
    waiting: list[tuple[int, np.ndarray]] = []
    for page, similarities in similarity_rows(embeddings):
        if pages_of[numbers[page]] > 1:
            waiting.append((numbers[page], _outranking(similarities, numbers, page)))
        if len(waiting) * pages_of.max() >= 256:
            totals += _gallery_sums(waiting, member, pages_of)
            waiting = []
    if waiting:
        totals += _gallery_sums(waiting, member, pages_of)
    queries = (pages_of * (pages_of > 1)) @ member
    top1, mean_ap = (totals / np.where(queries > 0, queries, np.nan)).reshape(2, -1, len(sizes))
    return {"writers": sizes, "top1": top1, "map": mean_ap}


def scaling_summary(curves: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """Condense `scaling_curves` into lists that can be stored as JSON.

    `map` is the curve in canonical order, and `map_mean`, `map_low` and `map_high` are the mean and the range over
    the shuffled orders. There are four such keys for `top1` too. Sizes at which the canonical order has no query are
    left out.
    """
    scored = np.isfinite(curves["map"][0])
    summary = {"writers": curves["writers"][scored].tolist()}
    for score in ("top1", "map"):
        canonical, shuffled = curves[score][0, scored], curves[score][1:, scored]
        with warnings.catch_warnings(action="ignore"):  # NumPy warns where every shuffled order gives NaN
            band = np.nanmean(shuffled, axis=0), np.nanmin(shuffled, axis=0), np.nanmax(shuffled, axis=0)
        for suffix, values in zip(("", "_mean", "_low", "_high"), (canonical, *band), strict=True):
            summary[score + suffix] = np.where(np.isnan(values), canonical, values).round(4).tolist()
    return summary


def _outranking(similarities: np.ndarray, numbers: np.ndarray, page: int) -> np.ndarray:
    """Count each writer's pages above each match of the query, and above or tied with it: (2, matches, writers)."""
    matches = np.sort(similarities[numbers == numbers[page]])[1:]  # the query itself is at -inf
    rivals = np.flatnonzero(similarities >= matches[0])
    shape = len(matches) + 1, numbers.max() + 1
    counts = []
    for beaten in (
        matches.searchsorted(similarities[rivals]),
        matches.searchsorted(similarities[rivals], "right"),
    ):
        table = np.bincount(beaten * shape[1] + numbers[rivals], minlength=shape[0] * shape[1]).reshape(shape)
        counts.append(table[:0:-1].cumsum(axis=0)[::-1])
    return np.array(counts, dtype=np.float32)


def _gallery_sums(
    queries: list[tuple[int, np.ndarray]], member: np.ndarray, pages_of: np.ndarray
) -> np.ndarray:
    """Return the sums of Top-1 and of average precision over the queries, in each gallery: (2, galleries).

    Each query is its writer and its counts from `_outranking`. `member` (writers, galleries) is 1 where a gallery
    includes a writer.
    """
    counts = np.concatenate([table for _, table in queries], axis=1)
    writer = np.concatenate([np.full(table.shape[1], number) for number, table in queries])
    match, gallery = np.nonzero(member[writer])
    above, reached = (counts @ member)[:, match, gallery].astype(int)
    matches_above, matches_reached = counts[:, np.arange(len(writer)), writer].astype(int)[:, match]
    tied = reached - above
    precision = expected_precision(
        above, tied, matches_above, matches_reached - matches_above, pages_of.sum()
    )
    shares = (above == 0) / tied, precision / (pages_of[writer] - 1)[match]
    return np.array([np.bincount(gallery, share, member.shape[1]) for share in shares])
