"""From a scene to one sample: a crop at the detector's scale, its target picture, and the objects in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detection import Box
from runtime.frames import Frame, Size, to_frame
from training.data import Scene
from training.samples import furnished, under_weather
from training.tuning.scenes import BoxedScene
from weather.fields import log_uniform, to_field
from weather.furniture import add_lamps, add_signs

#: Every sample has this many rows of edges, class and whether it is difficult. A class of -1 marks an unused row.
_ROWS = 128
#: An object of which a crop shows less than this share need not be found.
_LEAST_SHOWN = 0.6
#: Whether there is fog, and which particles.
WEATHERS = ((True, None), (False, "rain"), (False, "snow"), (True, "rain"), (True, "snow"))


def boxed_crop(
    labels: Sequence[str], detector_size: Size, scene: Scene, side: int, rng: np.random.Generator
) -> list[NDArray[Any]]:
    """The input, its target, its rows of objects, and whether it has weather."""
    assert isinstance(scene, BoxedScene)
    frame = scene.read().frame
    size = Size.of(frame)
    boxes = [box for box in scene.boxes if box.label in labels]
    scale = min(detector_size.width / size.width, detector_size.height / size.height) * log_uniform(rng, 0.8, 1.25)
    span = min(round(side / scale), *size)
    left, top = _corner(size, span, boxes, rng)
    # Hamming's window is about as sharp as a detector's own resizing.
    resampling = Image.Resampling.HAMMING if span > side else Image.Resampling.BILINEAR
    crop = np.asarray(Image.fromarray(frame).resize((side, side), resampling, (left, top, left + span, top + span)))
    rows = _rows(boxes, labels, (left, top), side / span, side)
    if rng.random() < 0.5:
        crop = crop[:, ::-1]
        rows[:, [0, 2]] = side - rows[:, [2, 0]]
    crop = to_frame(
        to_field(crop) ** log_uniform(rng, 0.8, 1.25) * rng.uniform(0.85, 1.05) * rng.uniform(0.97, 1.03, 3)
    )

    has_weather = not scene.is_clear or rng.random() < 0.5
    if not has_weather:
        degraded = target = furnished(crop, rng, near=True)
    elif scene.is_clear:
        degraded, target = in_synthetic_weather(crop, int(rng.integers(len(WEATHERS))), rng)
    else:
        degraded = target = add_lamps(add_signs(crop, rng, 2), rng, 2) if rng.random() < 0.15 else crop
    return [degraded, target, rows, np.array(has_weather)]


def in_synthetic_weather(frame: Frame, number: int, rng: np.random.Generator) -> list[Frame]:
    """The frame under one of `WEATHERS`, and its target."""
    has_fog, particles = WEATHERS[number % len(WEATHERS)]
    return under_weather(frame, False, has_fog, particles, None, rng)


def _corner(size: Size, span: int, boxes: Sequence[Box], rng: np.random.Generator) -> list[int]:
    """Most crops are put round an object, since the sky teaches little."""
    room = np.subtract(size, span)
    corner = rng.uniform(0, room)
    if boxes and rng.random() < 0.8:
        centre = np.reshape(boxes[int(rng.integers(len(boxes)))].edges, (2, 2)).mean(0)
        corner = centre - span * rng.uniform(0.15, 0.85, 2)
    return corner.clip(0, room).astype(int).tolist()


def _rows(
    boxes: Sequence[Box], labels: Sequence[str], corner: tuple[int, int], scale: float, side: int
) -> NDArray[np.float32]:
    shown_rows = []
    for box in boxes:
        whole = (np.reshape(box.edges, (2, 2)) - corner) * scale
        shown = whole.clip(0, side)
        whole_area, shown_area = (np.prod(corners[1] - corners[0]) for corners in (whole, shown))
        if shown_area > 0:
            is_difficult = box.difficult or shown_area < _LEAST_SHOWN * whole_area
            shown_rows.append([*shown.ravel(), labels.index(box.label), is_difficult])
    rows = np.full((_ROWS, 6), -1, np.float32)
    rows[: len(shown_rows)] = np.reshape(shown_rows[:_ROWS], (-1, 6))
    return rows
