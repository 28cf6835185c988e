"""Smooth random fields, and the image operations that every kind of weather uses."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

#: A height x width map, or a height x width x 3 picture in [0, 1].
Field = NDArray[np.floating[Any]]


def to_field(frame: NDArray[np.uint8]) -> Field:
    return frame.astype(np.float32) / 255


def to_levels(picture: Field) -> NDArray[np.uint8]:
    return np.rint(np.clip(picture, 0, 1) * 255).astype(np.uint8)


def stretch(field: Field, height: int, width: int) -> Field:
    return np.asarray(Image.fromarray(field.astype(np.float32)).resize((width, height), Image.Resampling.BICUBIC))


def normalise(field: Field) -> Field:
    return (field - field.min()) / max(float(np.ptp(field)), 1e-6)


def smooth_noise(rng: np.random.Generator, height: int, width: int, cells: int) -> Field:
    """Clouds in [0, 1] with about `cells` features across, and finer ones on top."""
    coarse, fine = (stretch(rng.random((count, count)), height, width) for count in (cells, 3 * cells))
    return normalise(coarse + 0.25 * fine)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
