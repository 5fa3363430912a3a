"""The score of layout segmentation: one page's mean intersection over union (IU), as DIVA-HisDB's evaluator has it."""

import numpy as np

ROWS_AT_ONCE = 128  # bincount widens its input to 64 bits, so a whole page would cost eight bytes a pixel


def mean_iu(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Return the mean of `class_iu` over the classes that occur in either image, as a fraction."""
    scores = class_iu(truth, prediction)
    if np.isnan(scores).all():
        raise ValueError("The truth labels no pixel: its blue channel is 0 everywhere.")
    return float(np.nanmean(scores))


def class_iu(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Return each class's IU: its pixels in both images, divided by its pixels in either. It is NaN if there are none.

    Both images are RGB uint8 (H, W, 3). Bit c of blue says that the pixel has class c: background, comment,
    decoration or main text. Classes above the highest in the truth are ignored. Red of 128 or more in the truth marks
    a boundary pixel, where predicting background or any one of the true classes counts as wholly right.
    """
    _check(truth, prediction)
    counts = np.zeros(1 << 17, np.int64)
    for top in range(0, len(truth), ROWS_AT_ONCE):
        rows = slice(top, top + ROWS_AT_ONCE)
        case = (truth[rows, :, 0] >> 7).astype(np.int32) << 16
        case |= truth[rows, :, 2].astype(np.int32) << 8
        case |= prediction[rows, :, 2]
        counts += np.bincount(case.ravel(), minlength=len(counts))

    # The rule is applied once to each distinct (boundary, truth, prediction), not to each pixel.
    cases = np.flatnonzero(counts)
    boundary, true, predicted = cases >> 16, (cases >> 8) & 255, cases & 255
    bits = 1 << np.arange(max(int(true.max()).bit_length(), 1))
    true = true | boundary
    predicted = np.where((boundary == 1) & (true & predicted > 0), true | predicted, predicted)
    intersection = counts[cases] @ ((true & predicted)[:, None] & bits > 0)
    union = counts[cases] @ ((true | predicted)[:, None] & bits > 0)
    return np.divide(intersection, union, out=np.full(len(bits), np.nan), where=union > 0)


def background_floor(truth: np.ndarray) -> float:
    """Return the mean IU of calling every pixel background. It is about 0.55, as boundary pixels count as right."""
    return mean_iu(truth, np.broadcast_to(np.array([0, 0, 1], np.uint8), truth.shape))


def _check(truth: np.ndarray, prediction: np.ndarray) -> None:
    for name, image in (("truth", truth), ("prediction", prediction)):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(
                f"The {name} must be an RGB uint8 image (height, width, 3), not {image.dtype} {image.shape}."
            )
    if truth.shape != prediction.shape:
        raise ValueError(f"The truth has shape {truth.shape} but the prediction {prediction.shape}.")
    if green := int(truth[..., 1].max()):
        raise ValueError(
            f"The truth is not a DIVA-HisDB label image: its green channel reaches {green} instead of "
            "being 0. Is it the photograph?"
        )
