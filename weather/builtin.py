"""The built-in frames: photos that scikit-image installs, under synthetic weather."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from weather.fields import normalise
from weather.haze import scatter
from weather.synthesis import KINDS, add_weather


@dataclass(frozen=True)
class Scene:
    name: str
    frame: NDArray[np.uint8]
    clean: NDArray[np.uint8] | None = None
    #: Small things that must survive, as left, top, width and height.
    objects: tuple[tuple[int, int, int, int], ...] = ()
    hard: bool = False


def _cover(picture: NDArray[np.generic], width: int, height: int) -> NDArray[np.uint8]:
    """The picture, scaled and cropped to fill that size."""
    return np.array(ImageOps.fit(Image.fromarray(picture), (width, height), Image.Resampling.BICUBIC))


def ordinary_scenes(width: int, height: int) -> list[Scene]:
    """Fog from measured depth, rain, and snow."""
    left, _, disparity = skimage.data.stereo_motorcycle()
    nearest_known = ndimage.distance_transform_edt(~np.isfinite(disparity), return_distances=False, return_indices=True)
    depth = _cover(normalise(1 / (disparity[tuple(nearest_known)] + 30)).astype(np.float32), width, height)
    photos = left, skimage.data.coffee(), skimage.data.rocket()
    motorcycle, coffee, rocket = (_cover(photo, width, height) for photo in photos)
    fog = np.rint(255 * scatter(motorcycle / 255, 0.5 + 0.9 * depth, airlight=0.88)).astype(np.uint8)
    return [
        Scene("fog", fog, motorcycle),
        Scene("rain", add_weather(coffee, "rain", np.random.default_rng(4)), coffee),
        Scene("snow", add_weather(rocket, "snow", np.random.default_rng(2)), rocket),
    ]


def calibration_scenes(width: int, height: int) -> Iterator[Scene]:
    """Other photos than the ordinary scenes', each under every kind of weather."""
    photos = {"astronaut": skimage.data.astronaut(), "cat": skimage.data.chelsea()}
    for index, (kind, name) in enumerate(product(KINDS, photos)):
        # Rotating the channels gives colours that the two photos lack.
        clean = _cover(np.roll(photos[name], index % 3, axis=2), width, height)
        yield Scene(f"{name}-{kind}", add_weather(clean, kind, np.random.default_rng(index)), clean)
