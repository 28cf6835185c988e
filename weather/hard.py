"""Frames on which approximations break: small objects at the ends of the histogram, and maps full of ties."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from weather.builtin import Scene


def hard_scenes(frame: NDArray[np.uint8], white: int = 255, flat: tuple[int, int, int] = (33, 25, 23)) -> list[Scene]:
    """Night, pedestrian, sky, white, flat, black and stripes; the first three are made from `frame`."""
    height, width = frame.shape[:2]

    def with_objects(
        name: str, picture: NDArray[np.floating], level: int, *boxes: tuple[float, float, int, int]
    ) -> Scene:
        """Paints each box at `level`. A box's corner is a share of the frame, and its size is in pixels."""
        objects = tuple((int(x * width), int(y * height), wide, tall) for x, y, wide, tall in boxes)
        pixels = np.rint(picture).astype(np.uint8)
        for left, top, wide, tall in objects:
            pixels[top : top + tall, left : left + wide] = level
        return Scene(name, pixels, objects=objects, hard=True)

    sky, stripes = frame.copy(), np.zeros_like(frame)
    sky[: height // 2] = 255
    stripes[:, np.arange(width) // 8 % 2 == 0] = 255
    return [
        with_objects("night", 0.08 * frame, 255, (0.2, 0.3, 4, 4), (0.55, 0.45, 4, 4), (0.8, 0.6, 4, 4)),
        with_objects("pedestrian", 0.15 * frame + 0.85 * 215, 40, (0.6, 0.55, 8, 20)),
        Scene("sky", sky, hard=True),
        Scene("white", np.full_like(frame, white), hard=True),
        Scene("flat", np.full_like(frame, flat), hard=True),
        Scene("black", np.zeros_like(frame), hard=True),
        Scene("stripes", stripes, hard=True),
    ]


def in_thick_fog(frame: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """The frame, perhaps mirrored, fading into a smooth sky of any brightness and tint.

    Real fog is like this, and it drives a dehazer's activations higher than any clear or lightly hazed frame does.
    """
    rows, columns = np.linspace(0, 1, len(frame))[:, None, None], np.linspace(-1, 1, frame.shape[1])[:, None]
    horizon, farthest = rng.uniform(0, 0.6), max(0, rng.uniform(-0.35, 0.5))
    transmission = rng.uniform(0.2, 1) * ((rows - horizon) / (1 - horizon) * rng.uniform(0.5, 4)).clip(farthest, 1)
    colour = rng.triangular(70, 170, 245) * 2 ** (rng.uniform(-0.15, 0.15, 3) * rng.integers(2))
    airlight = colour * (1 + rng.uniform(-0.4, 0.4) * (rows - 0.5)) * (1 - rng.uniform(0, 0.2) * columns**2)
    picture = frame[:, :: rng.choice([-1, 1])]
    if rng.integers(2):  # At full contrast, as if it had been clear.
        picture = (picture - picture.min()) * (255 / max(int(np.ptp(picture)), 1))
    return np.rint((picture * transmission + airlight * (1 - transmission)).clip(0, 255)).astype(np.uint8)
