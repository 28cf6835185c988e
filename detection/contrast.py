"""CLAHE, the one call that a restorer has to beat: on Lab's lightness, with a limit of 2 and 8x8 tiles."""

from __future__ import annotations

import warnings

import numpy as np
from scipy.ndimage import map_coordinates
from skimage.color import lab2rgb, rgb2lab

from runtime.errors import is_installed
from runtime.frames import Frame, to_frame

_TILES, _LEVELS = 8, 256


def clahe(frame: Frame, limit: float = 2.0) -> Frame:
    """OpenCV's, if that is installed. We do not install it, as its several packages overwrite one another."""
    if not is_installed("cv2"):
        return _without_opencv(frame, limit)
    import cv2

    lab = cv2.cvtColor(frame, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(limit, (_TILES, _TILES)).apply(lab[..., 0])
    return np.asarray(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB))


def _without_opencv(frame: Frame, limit: float) -> Frame:
    """The same steps, far more slowly. scikit-image's CLAHE also stretches the range, so it scores otherwise."""
    lab = rgb2lab(frame)
    lightness = to_frame(lab[..., 0] / 100)
    height, width = lightness.shape
    padded = lightness
    if height % _TILES or width % _TILES:
        padded = np.pad(lightness, ((0, _TILES - height % _TILES), (0, _TILES - width % _TILES)), "reflect")
    tile_height, tile_width = padded.shape[0] // _TILES, padded.shape[1] // _TILES
    tiles = padded.reshape(_TILES, tile_height, _TILES, tile_width).swapaxes(1, 2).reshape(_TILES**2, -1)

    # Each tile's histogram is clipped, and what is cut off is spread over all levels.
    counts = np.array([np.bincount(tile, minlength=_LEVELS) for tile in tiles])
    clipped = counts.clip(max=max(1, int(limit * tiles.shape[1] / _LEVELS)))
    for histogram, excess in zip(clipped, (counts - clipped).sum(1), strict=True):
        each, rest = divmod(excess, _LEVELS)
        histogram += each
        histogram[:: _LEVELS // max(rest, 1)][:rest] += 1
    curves = (clipped.cumsum(1) / tiles.shape[1]).reshape(_TILES, _TILES, _LEVELS)

    rows, columns = np.indices(lightness.shape)
    places = [rows / tile_height - 0.5, columns / tile_width - 0.5, lightness]
    lab[..., 0] = 100 * map_coordinates(curves, places, order=1, mode="nearest")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of each colour that it clips.
        return to_frame(lab2rgb(lab))
