import numpy as np

from wrlib.dense.writing import SCRIPT_SIZE
from wrlib.search.hands.books import find_lines
from wrlib.search.viewing.words import find_words

SIZE = int(SCRIPT_SIZE)


def combs(columns=(1, 8, 15), rows=5):
    """Draw words made of upright strokes, each five letters wide. Return the ink and the middle of each word."""
    ink, middles = np.zeros((4 * SIZE * (rows + 1), SIZE * (max(columns) + 7)), bool), []
    for top in range(3 * SIZE, 4 * SIZE * rows, 4 * SIZE):
        for left in (SIZE * column for column in columns):
            ink[top : top + SIZE, left : left + 5 * SIZE] = np.arange(5 * SIZE) % 4 < 2
            middles.append((left + 2.5 * SIZE, top + SIZE / 2))
    return ink, middles


def test_every_word_has_a_box_of_its_own_that_holds_all_of_it():
    ink, middles = combs()
    boxes = find_words(ink)
    held = [ink[top : top + height, left : left + width].sum() for left, top, width, height in boxes]
    assert len(set(boxes)) == len(middles) and set(held) == {ink.sum() // len(middles)}


def test_lines_are_read_down_one_column_and_then_the_next():
    ink, middles = combs(columns=(1, 6, 11, 24, 29, 34))
    found = [(line.left > 20 * SIZE, np.median(line.middles)) for line in find_lines(ink)]
    expected = sorted({(x > 20 * SIZE, y) for x, y in middles})
    assert len(found) == 10 and np.allclose(found, expected, atol=[0, 2])
