import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from wrlib.pages.collections import natural_key
from wrlib.pages.scans import Page
from wrlib.search.hands import clustering
from wrlib.search.hands.books import (
    CHANGE_COST,
    LineEmbeddings,
    find_books,
    find_change_line,
    smoothest_hands,
)
from wrlib.search.hands.clustering import (
    ALONE,
    affinities,
    average_linkage,
    hand_fits,
    renumbered,
    similarities,
)
from wrlib.search.hands.decisions import Decisions, follow_decisions

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 12))
def test_average_linkage_is_scipys_cut_at_zero(seed, pages):
    pairs = np.random.default_rng(seed).uniform(-1, 1, pages * (pages - 1) // 2).astype(np.float16)
    reference = fcluster(linkage(1 - pairs.astype(float), "average"), 1, "distance")
    assert adjusted_rand_score(reference, average_linkage(squareform(pairs).astype(np.float16))) == 1


def test_similarities_in_blocks_are_those_of_one_product(monkeypatch):
    monkeypatch.setattr(clustering, "BLOCK_ROWS", 4)
    rows = F.normalize(torch.randn(11, 8, generator=torch.Generator().manual_seed(0)))
    found = similarities(rows, None)
    assert torch.equal(found, found.T)
    assert torch.allclose(found.float(), (rows @ rows.T).fill_diagonal_(-1), atol=1e-3)


@pytest.mark.parametrize("sizes", [[1], [2], [1, 1], [3] * 20 + [1] * 10, [40, 25, 12], [30, 2, 2, 1]])
def test_one_setting_finds_small_hands_and_large_and_leaves_single_pages_alone(sizes):
    rng, writers = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    rows = rng.standard_normal((len(sizes), 512))[writers] + 0.5 * rng.standard_normal((len(writers), 512))
    groups = average_linkage(affinities(F.normalize(torch.from_numpy(rows)).half(), None))
    assert adjusted_rand_score(writers, groups) == 1
    assert (renumbered(groups, np.zeros(len(groups), bool)) == ALONE).sum() == sizes.count(1)


def test_a_pages_fit_to_its_own_hand_leaves_itself_out():
    matrix = np.float16([[0, 0.5, 0.25, -1], [0.5, 0, 0, 0.5], [0.25, 0, 0, 0], [-1, 0.5, 0, 0]])
    assert hand_fits(matrix, np.array([0, 0, 1, ALONE])).tolist() == [
        [0.5, 0.25],
        [0.5, 0],
        [0.125, 0],
        [-0.25, 0],
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["f2r.jpg", "F2v.JPG", "f2bis.jpg", "f010r.jpg", "f10v.jpg"],
        ["2 recto.png", "2 Verso.png", "10 recto.png"],
        ["book.pdf#2", "book.pdf#10"],
        ["vol2/9.png", "vol10/1.png"],
    ],
)
def test_pages_follow_the_book(names):
    assert sorted(reversed(names), key=natural_key) == names


def test_each_folder_and_each_long_file_is_a_book():
    named = [("a/10.png", 0), ("b/1.png", 0), ("a/2.png", 0), *(("a/x.pdf", frame) for frame in range(3))]
    pages = [Page(Path(file), frame, f"{file}#{frame + 1}") for file, frame in named]
    assert sorted(find_books(pages)) == [[1], [2, 0], [3, 4, 5]]


@given(seeds, st.booleans())
def test_the_smoothest_path_is_the_best_of_all(seed, is_fixed):
    fits, fixed = np.random.default_rng(seed).normal(0, CHANGE_COST, (5, 2)), {2: 1} if is_fixed else {}

    def total(path):
        gains = sum(
            fits[place, hand] for place, hand in enumerate(path) if hand != ALONE and place not in fixed
        )
        return gains - CHANGE_COST * np.count_nonzero(np.diff(path))

    paths = [path for path in itertools.product((0, 1, ALONE), repeat=5) if path[2] == fixed.get(2, path[2])]
    found = tuple(smoothest_hands(fits, fixed))
    assert found in paths and total(found) == pytest.approx(max(map(total, paths)))


@given(seeds, st.sampled_from([0, 2, 7, 18, 20]))
def test_a_page_is_split_where_its_lines_change_and_not_if_they_stay(seed, first_lines):
    rng, centres = np.random.default_rng(seed), np.eye(2)

    def page(hands):
        return LineEmbeddings([None] * 20, centres[hands] + rng.normal(0, 0.05, (20, 2)), np.full(20, 100))

    split = find_change_line(
        page([0] * first_lines + [1] * (20 - first_lines)), centres, [page([0] * 20), page([1] * 20)]
    )
    assert (split and split.line) == (first_lines if 0 < first_lines < 20 else None)


@pytest.mark.parametrize(("across", "followers"), [(0.28, 1), (0.05, 4)])
def test_two_names_split_a_group_only_where_it_has_two_parts(across, followers):
    halves = np.arange(10) < 4
    matrix = np.where(halves[:, None] == halves, 0.3, across) * (1 - np.eye(10))
    hands = follow_decisions(matrix, np.zeros(10, int), Decisions({0: "Otto", 8: "Anna", 9: "Anna"}))
    assert (hands == hands[0]).sum() == followers and len(set(hands)) == 2
