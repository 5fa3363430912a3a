import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from wrlib.pages.collections import natural_key
from wrlib.pages.scans import Page
from wrlib.search.hands.books import (
    CHANGE_COST,
    LineEmbeddings,
    find_books,
    find_change_line,
    smoothest_hands,
)
from wrlib.search.hands.clustering import ALONE, average_linkage, hand_fits, join_alike, renumbered
from wrlib.search.hands.sorting import follow_books

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 12))
def test_the_hands_are_scipys_average_linkage_cut_at_an_affinity_of_0(seed, pages):
    pairs = np.random.default_rng(seed).uniform(-0.5, 0.5, pages * (pages - 1) // 2).astype(np.float16)
    reference = fcluster(linkage(0.5 - pairs.astype(float), "average"), 0.5, "distance")
    hands = average_linkage(squareform(pairs).astype(np.float16))
    assert adjusted_rand_score(reference, np.where(hands == ALONE, -1 - np.arange(pages), hands)) == 1


def test_a_pages_fit_to_its_own_hand_leaves_itself_out():
    matrix = np.float16([[0, 0.5, 0.25, 0.5], [0.5, 0, 0, 0.5], [0.25, 0, 0, 0], [0.5, 0.5, 0, 0]])
    fits = hand_fits(matrix, np.array([0, 0, 1, ALONE]), 2)
    odds = 2**0.5 * np.array([1 / 7, 1])  # two pages, with mean probabilities of 1/8 and 1/2
    third, fourth = odds / (1 + odds)
    np.testing.assert_allclose(fits, [[0.5, 0.25], [0.5, 0], [third, np.nan], [fourth, 0]], rtol=1e-6)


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


@given(seeds)
def test_the_smoothest_path_is_the_best_of_all(seed):
    fits = np.random.default_rng(seed).normal(0, CHANGE_COST, (5, 2))

    def total(path):
        gains = sum(fits[place, hand] for place, hand in enumerate(path) if hand != ALONE)
        return gains - CHANGE_COST * np.count_nonzero(np.diff(path))

    paths = itertools.product((0, 1, ALONE), repeat=5)
    assert total(smoothest_hands(fits)) == pytest.approx(max(map(total, paths)))


@given(seeds, st.sampled_from([0, 2, 7, 18, 20]))
def test_a_page_is_split_where_its_lines_change_and_not_if_they_stay(seed, first_lines):
    rng, centres = np.random.default_rng(seed), np.eye(2)

    def page(hands):
        return LineEmbeddings([None] * 20, centres[hands] + rng.normal(0, 0.05, (20, 2)), np.full(20, 100))

    split = find_change_line(
        page([0] * first_lines + [1] * (20 - first_lines)), centres, [page([0] * 20), page([1] * 20)]
    )
    assert (split and split.line) == (first_lines if 0 < first_lines < 20 else None)


def judged(sizes, means):
    """Return `same_hand` for groups of these sizes with these means between them, and each page's group."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    matrix = np.array(means, np.float16)[groups][:, groups]
    np.fill_diagonal(matrix, 0)
    return matrix, renumbered(groups)


@pytest.mark.parametrize("sizes", [(4, 4), (4, 2), (1, 4), (3, 9)])
@pytest.mark.parametrize("across", [0.2, 0.3])
def test_a_large_group_takes_in_what_exceeds_the_least_mean(sizes, across):
    hands = join_alike(*judged(sizes, [[0.9, across], [across, 0.9]]), 0.25)
    assert (hands == 0).all() == (across > 0.25)


def test_small_groups_among_many_hands_do_not_join_each_other():
    matrix, hands = judged((3, 3, 4, 4, 4, 4), 0.9 * np.eye(6) + np.pad([[0, 0.8], [0.8, 0]], (0, 4)))
    assert adjusted_rand_score(hands, join_alike(matrix, hands, 0.25)) == 1


def test_a_lone_page_joins_the_hand_that_it_fits_best_and_not_the_largest():
    hands = join_alike(*judged((9, 4, 1), [[0.9, 0, 0.4], [0, 0.9, 0.6], [0.4, 0.6, 0]]), 0.25)
    assert hands[-1] == hands[9] != hands[0]


def test_a_group_is_compared_with_all_pages_of_a_joined_hand():
    # The third group has 0.4 with four pages and 0.1 with twelve, which is a mean of 0.175.
    hands = join_alike(*judged((12, 4, 4), [[0.9, 0.8, 0.1], [0.8, 0.9, 0.4], [0.1, 0.4, 0.9]]), 0.25)
    assert hands[0] == hands[12] != hands[16]


@pytest.mark.parametrize(
    ("books", "across", "is_joined"),
    [
        ([[0, 1, 2, 3, 4, 5, 6]], 0.6, False),  # One stint follows the other.
        ([[0, 1, 2, 3, 4, 5, 6]], 0.95, True),
        ([[0, 1, 4, 5, 6, 2, 3]], 0.3, True),  # The second group lies within the first.
        ([[0, 1, 4, 5, 6, 2, 3]], 0.2, False),
        ([[0, 1, 2, 3], [4, 5, 6]], 0.3, True),  # They are in different books.
        ([[0, 1, 2, 3], [4, 5, 6]], 0.2, False),
        ([[0, 1, 4], [2, 5, 3, 6]], 0.6, True),  # They mingle in one of two books.
    ],
)
def test_two_stints_of_a_book_are_joined_only_if_one_hand_is_likely(books, across, is_joined):
    hands = join_alike(*judged((4, 3), [[0.9, across], [across, 0.9]]), 0.25, list(map(np.array, books)))
    assert (hands == 0).all() == is_joined


@pytest.mark.parametrize(("alike", "is_joined"), [(range(12), True), ([5], False), (range(18, 30), False)])
def test_pages_within_a_hand_join_it_if_many_of_its_nearby_pages_are_like_them(alike, is_joined):
    matrix, hands = judged((30, 3), [[0.9, 0.05], [0.05, 0.9]])
    matrix[30:, alike] = matrix[alike, 30:] = 0.5  # The mean over the whole hand stays under 0.25.
    book = np.r_[0:6, 30:33, 6:30]
    assert (join_alike(matrix, hands, 0.25, [book]) == 0).all() == is_joined


def test_small_groups_are_joined_where_most_pages_seem_to_be_by_one_hand():
    matrix, hands = judged((3, 2, 2, 1), np.full((4, 4), 0.4) + 0.5 * np.eye(4))
    assert (join_alike(matrix, hands, 0.25) == 0).all()


def test_the_order_of_a_book_leaves_no_page_of_a_small_hand_alone():
    hands = np.array([ALONE, 0, 0, ALONE, 1, 1, ALONE])
    matrix = np.where((hands[:, None] == hands) & (hands != ALONE), 0.01, -0.2).astype(np.float16)
    np.fill_diagonal(matrix, 0)
    assert follow_books(matrix, hands, [np.arange(7)]).tolist() == hands.tolist()
