"""Measure the distance between lines of writing, by the autocorrelation of the page's projection profiles."""

import cv2
import numpy as np

from wrlib.pages.scans import resize

LINE_PITCH = 48  # pixels: the size of script that the retrievers know
STRIP = 80  # pixels of the stroke map: narrow enough that a sloping line stays a line
MAP_PIXELS = 1_200_000
SMALLEST_PITCH = 6  # pixels of the stroke map
LEAST_LINES = 3.4
LEAST_RHYTHM = 1.5  # the least peak of the autocorrelation, times the root of the number of pieces of line


def edges(grey: np.ndarray, across: bool) -> np.ndarray:
    """uint8: the absolute Sobel gradient, horizontal (`across`, as at an upright stroke) or vertical."""
    slope = cv2.Sobel(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_16S, int(across), int(not across))
    return cv2.convertScaleAbs(slope, alpha=0.25)


def line_pitch(grey: np.ndarray, within: np.ndarray | None = None) -> float | None:
    """The line spacing in pixels, or None if the lines are too few or uneven. `within` is a mask of any size."""
    scale = min(1.0, (MAP_PIXELS / grey.size) ** 0.5)
    strokes = edges(resize(grey, scale), across=True)
    if within is not None:
        strokes *= cv2.resize(within, strokes.shape[::-1], interpolation=cv2.INTER_NEAREST)
    height, width = strokes.shape
    strips = cv2.resize(
        strokes.astype(np.float32), (max(1, width // STRIP), height), interpolation=cv2.INTER_AREA
    )
    profiles = np.sqrt(strips)  # so that one bold picture does not outweigh the text
    profiles -= profiles.mean(axis=0)
    power = (np.abs(np.fft.rfft(profiles, 2 * height, axis=0)) ** 2).sum(axis=1)
    autocorrelation = np.fft.irfft(power)[:height]
    lags = np.arange(SMALLEST_PITCH, int(height / LEAST_LINES))
    if len(lags) < 3 or autocorrelation[0] <= 0:
        return None
    # Lines are like each other, and unlike the gaps half-way between them. Twice the pitch fails the second test.
    gap = np.interp(lags / 2, np.arange(height), autocorrelation)
    ripple = autocorrelation[lags] - gap
    pieces = height / lags * profiles.shape[1]
    is_sure = ripple > (autocorrelation[0] - gap) * np.clip(LEAST_RHYTHM / np.sqrt(pieces), 0.1, 0.3)
    is_peak = (
        (autocorrelation[lags] >= autocorrelation[lags - 1])
        & (autocorrelation[lags] > autocorrelation[lags + 1])
        & is_sure
    )
    if not is_peak.any():
        return None
    lag = lags[is_peak & (ripple >= 0.6 * ripple[is_peak].max())][0]
    before, peak, after = autocorrelation[lag - 1 : lag + 2]
    return float(lag + (before - after) / (2 * (before - 2 * peak + after))) / scale
