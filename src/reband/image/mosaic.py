"""Detecting a raw Bayer mosaic in a file that calls it grey."""

import numpy as np

WINDOW_SIZE, WINDOW_GRID = 24, 4
MIN_LEVEL_COUNT = 17  # ordered dithering has the same period, and few levels
MIN_CONTRAST = 60  # the squared t statistic of a carrier; white noise gives 2.7 on an axis and 7.1 on the diagonal


def is_bayer_mosaic(plane: np.ndarray) -> bool:
    """Whether a quarter of an (H, W) plane has the carriers of a 2x2 colour filter at the Nyquist frequency.

    Red minus blue modulates both axes and green minus both the diagonal. Striped rows modulate one axis only.
    """
    size = min(WINDOW_SIZE + 2, *plane.shape)
    if size < 10:
        return False
    tops, lefts = (np.unique(np.linspace(0, length - size, WINDOW_GRID).astype(int)) for length in plane.shape)
    windows = np.array([plane[top : top + size, left : left + size] for top in tops for left in lefts], np.float64)
    signs = np.resize([1.0, -1.0], size - 2)
    with np.errstate(all="ignore"):  # a window that is constant or not finite has no carrier
        along_x, along_y = np.diff(windows, 2, axis=2) * signs, np.diff(windows, 2, axis=1) * signs[:, None]
        diagonal = np.diff(along_x, 2, axis=1) * signs[:, None]
        x, y, xy = (
            band[0].size * band.mean(axis=(1, 2)) ** 2 / band.var(axis=(1, 2)) for band in (along_x, along_y, diagonal)
        )
    has_carrier = (np.minimum(x, y) > MIN_CONTRAST) | (xy > 2 * MIN_CONTRAST)
    if has_carrier.mean() < 0.25:
        return False
    return len(np.unique(windows[has_carrier])) >= MIN_LEVEL_COUNT
