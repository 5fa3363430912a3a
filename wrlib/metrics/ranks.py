"""From a query's similarities to its scores, as exact expectations over the orders that tied pages could take."""

from functools import cache

import numpy as np

SOFT_K, HARD_K = (5, 10), (2, 3, 4)  # the cut-offs of the ICDAR 2017 competition; precision uses HARD_K


def expected_precision(
    above: np.ndarray, tied: np.ndarray, matches_above: np.ndarray, matches_tied: np.ndarray, pages: int
) -> np.ndarray:
    """The precision at a match, averaged over the places it can take among the `tied` (itself included)."""
    harmonic = _harmonic_numbers(pages)
    density = (matches_tied - 1) / np.maximum(tied - 1, 1)
    mean_inverse_rank = np.where(tied > 1, (harmonic[above + tied] - harmonic[above]) / tied, 1 / (above + 1))
    return density + (matches_above + 1 - density * (above + 1)) * mean_inverse_rank


@cache
def _harmonic_numbers(count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(1 / np.arange(1, count + 1))])


def rank_matches(similarities: np.ndarray, same_writer: np.ndarray, total: int) -> np.ndarray:
    """(5, matches): the pages above and tied with each match, the same among matches, and `total`.

    `total` is the query's number of matches, with those that failed and so are not ranked.
    """
    matches = np.sort(similarities[same_writer])
    counts = []
    for ranked in (np.sort(similarities), matches):
        end = ranked.searchsorted(matches, "right")
        counts += [len(ranked) - end, end - ranked.searchsorted(matches)]
    return np.array([*counts, np.full(len(matches), total)])


def match_shares(ranks: np.ndarray, pages: int) -> dict[str, np.ndarray]:
    """The ranks (5, matches) of `rank_matches` -> what each match adds to each score of its query."""
    above, tied, matches_above, matches_tied, matches = ranks

    def chance_of_only(wanted: np.ndarray, k: int) -> np.ndarray:
        """The chance that the tied pages which fall within the first k are all among `wanted` of them."""
        drawn = np.arange(k)[:, None]
        odds = np.maximum(wanted - drawn, 0) / np.maximum(tied - drawn, 1)
        return np.where(drawn < np.minimum(k - above, tied), odds, 1).prod(axis=0)

    shares = {
        "top1": (above == 0) / tied,
        "map": expected_precision(above, tied, matches_above, matches_tied, pages) / matches,
    }
    for k in SOFT_K:  # settled by the tie that holds the first match
        missed = chance_of_only(tied - matches_tied, k)
        shares[f"soft_top{k}"] = (matches_above == 0) * (1 - missed) / matches_tied
    for k in HARD_K:  # settled by the tie that holds the k-th match, if only matches lie above it
        settles = (above == matches_above) & (above < k) & (k <= above + matches_tied)
        shares[f"hard_top{k}"] = settles * chance_of_only(matches_tied, k) / matches_tied
    for k in HARD_K:
        shares[f"precision_at{k}"] = ((k - above) / tied).clip(0, 1) / k
    return shares
