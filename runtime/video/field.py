"""A field: the smooth part of what a network does to a frame, as a gain and an offset for each tile and channel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: (2, 3, tiles down, tiles across): the gains a, and the offsets b in levels. It changes x to x + a x + b.
Field = NDArray[np.float32]

#: In levels squared. Where a picture varies by less than this, it says little of the gain.
_FLAT_TILE, _FLAT_DETAIL, _FLAT_SHAPES = 20, 1, 25


def fit_field(moments: NDArray[np.float32]) -> Field:
    """By least squares, from each tile's means of x, d, x x and x d, where d is the network's change to x.

    A network that wipes flakes off a flat sky has a gain near -1 there, which would wipe out whatever came next.
    So a field lowers contrast only as far as the network does to both the fine detail and the broad shapes.
    """
    level, change, square, product = tiles = moments.astype(np.float64)
    near_level, near_change, near_square, near_product = _mean_of_neighbours(tiles)

    detail_gain = _mean(product - level * change) / (_mean(square - level**2) + _FLAT_DETAIL)
    shape_variance = _mean(near_level**2) - _mean(near_level) ** 2
    shape_covariance = _mean(near_level * near_change) - _mean(near_level) * _mean(near_change)
    shape_gain = shape_covariance * shape_variance / (shape_variance**2 + _FLAT_SHAPES**2)
    agreed_gain = np.median([detail_gain, shape_gain, np.zeros_like(shape_gain)], axis=0)

    variance, covariance = near_square - near_level**2, near_product - near_level * near_change
    gain = (covariance + _FLAT_TILE * agreed_gain) / (variance + _FLAT_TILE)
    gain = np.maximum(gain, np.minimum(agreed_gain, 0))
    return np.stack([gain, near_change - gain * near_level]).astype(np.float32)


def _mean(tiles: NDArray[Any]) -> NDArray[Any]:
    return tiles.mean(axis=(-2, -1), keepdims=True)


def _mean_of_neighbours(tiles: NDArray[Any]) -> NDArray[Any]:
    """Of the 3x3 tiles around each."""
    padded = np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
