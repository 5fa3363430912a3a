"""Sample tiles of one shape from a page's ink, so that the cost of a page does not grow with its size.

The page is sampled in several passes, each a little rescaled, shifted, thinned or thickened (test-time
augmentation). The network then sees the tiles in place of the page.
"""

import cv2
import numpy as np

TILE = 128, 256  # height and width in pixels
# Each pass has a scale, a threshold that is applied after blurring (under 0.5 it thickens the strokes, over 0.5
# it thins them), and a shift down and to the right in pixels.
PASSES = [
    (1.0, None, (0, 0)),
    (0.85, None, (4, 0)),
    (1.18, None, (2, 2)),
    (1.0, 0.3, (4, 4)),
    (1.0, 0.6, (0, 4)),
    (0.88, 0.3, (6, 2)),
    (1.14, 0.6, (2, 6)),
    (1.0, None, (6, 6)),
    (1.14, 0.3, (3, 1)),
    (0.88, 0.6, (1, 5)),
]
LEAST_PASSES = 3  # even a full page gets these: one at each of three sizes


def page_tiles(ink: np.ndarray, most_tiles: int, most_passes: int) -> list[np.ndarray]:
    """Return the tiles of each pass over `ink` (H, W), as bool (n, 128, 256) in reading order.

    A full page spends `most_tiles` on three passes, each evenly spread over the page. A few words need fewer
    tiles, and get up to `most_passes` passes instead.
    """
    rows, columns = (np.flatnonzero(ink.any(axis)) for axis in (1, 0))
    shades = ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8) * np.uint8(255)
    share = -(-most_tiles // min(most_passes, LEAST_PASSES))
    passes: list[np.ndarray] = []
    for number, (size, threshold, shift) in enumerate(PASSES[:most_passes]):
        shape = [max(1, round(side * size)) for side in shades.shape[::-1]]
        seen = cv2.resize(cv2.blur(shades, (3, 3)) if threshold else shades, shape)
        tiles = _written_tiles(seen > int(255 * (threshold or 0.5)), shift, share)
        if len(tiles) > share:  # each pass starts elsewhere, so that together they cover more of the page
            steps = np.arange(share) + (number % LEAST_PASSES + 0.5) / LEAST_PASSES
            tiles = tiles[(steps * len(tiles) / share).astype(int)]
        if number >= LEAST_PASSES and sum(len(own) for own in passes) + len(tiles) > most_tiles:
            break
        passes.append(tiles)
    return passes


def _written_tiles(ink: np.ndarray, shift: tuple[int, int], most: int) -> np.ndarray:
    """Cut `ink` into a grid, and return the tiles with ink. If there are over `most`, drop the nearly empty ones."""
    padding = [(gap, -(side + gap) % tile) for gap, side, tile in zip(shift, ink.shape, TILE, strict=True)]
    padded = np.pad(np.ascontiguousarray(ink), padding)
    rows, columns = padded.shape[0] // TILE[0], padded.shape[1] // TILE[1]
    tiles = padded.reshape(rows, TILE[0], columns, TILE[1]).swapaxes(1, 2)
    # A tile's amount of ink is its number of 16 × 16 squares with any ink, so that a blot or a picture does not
    # outweigh the writing. For speed, each 8 pixels of a row are tested as one 64-bit integer.
    words = np.bitwise_or.reduce(padded.view(np.uint64).reshape(-1, 16, padded.shape[1] // 8), 1)
    squares = (words[:, ::2] | words[:, 1::2]) > 0
    amounts = squares.reshape(rows, TILE[0] // 16, columns, -1).sum((1, 3))
    if np.count_nonzero(amounts) <= most:
        return tiles[amounts > 0] if amounts.any() else tiles[0, :1]
    return tiles[amounts >= 0.3 * np.average(amounts, weights=amounts)]
