"""Small things that a restorer must not take for weather: lamps, signs, lane dashes, text and distant figures."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from weather.fields import log_uniform, to_field, to_levels

_WHITE, _RED, _BLUE, _YELLOW = (255, 255, 255), (210, 30, 30), (20, 70, 170), (240, 200, 40)
_LAMPS = (_WHITE, _WHITE, _WHITE, (255, 240, 200), (255, 190, 90), (255, 60, 40), (70, 255, 170), (210, 230, 255))
#: The colours of a sign's face, rim and lettering.
_SIGNS = ((_WHITE, _RED, (0, 0, 0)), (_BLUE, _WHITE, _WHITE), ((20, 100, 60), _WHITE, _WHITE), (_YELLOW, 0, 0))
_font = cache(ImageFont.load_default)


def at_night(frame: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    tint = rng.uniform((0.8, 0.7, 0.4), 1) if rng.random() < 0.5 else 1
    return to_levels(to_field(frame) ** rng.uniform(1, 2.2) * log_uniform(rng, 0.05, 0.6) * tint)


def add_lamps(frame: NDArray[np.uint8], rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """Adds lamps, alone and in rows, with hard edges or with a glow."""
    height, width = frame.shape[:2]
    lights = Image.new("RGB", (width, height))
    draw = ImageDraw.Draw(lights)
    for _ in range(count):
        corner = rng.uniform(0, (width, height))
        side = log_uniform(rng, 1, 12)
        colour = _LAMPS[rng.integers(len(_LAMPS))]
        shape = draw.ellipse if rng.random() < 0.6 else draw.rectangle
        step = side * rng.uniform(2, 7) * np.array([1, rng.normal(0, 0.3)])
        in_a_row = rng.choice([1, 1, 1, 2, 2, 4])
        for left, top in corner + step * np.arange(in_a_row)[:, None]:
            shape((left, top, left + side, top + side), fill=colour)
    layer = to_field(np.asarray(lights))
    if rng.random() < 0.5:
        blurs = (rng.uniform(0.3, 1), log_uniform(rng, 2, 10))
        core, glow = (to_field(np.asarray(lights.filter(ImageFilter.GaussianBlur(blur)))) for blur in blurs)
        layer = 1.3 * core + rng.uniform(0, 2) * glow
    return to_levels(to_field(frame) + layer)


def add_signs(frame: NDArray[np.uint8], rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """Adds round and square signs with lettering, bare text, and dashed lines."""
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    for _ in range(count):
        x, y = rng.uniform(0, image.size)
        side = log_uniform(rng, 6, 48)
        face, rim, ink = _SIGNS[rng.integers(len(_SIGNS))]
        kind = ("dashes", "text", "round", "square")[rng.integers(4)]
        text = "".join(map(chr, rng.integers(48, 91, 8)))
        if kind == "dashes":
            angle = rng.uniform(0, np.pi)
            step = side * np.array([np.cos(angle), np.sin(angle)])
            paint, thickness = (int(rng.integers(170, 256)),) * 3, 1 + int(side * rng.uniform(0, 0.15))
            for start in (x, y) + step * rng.uniform(1.5, 3) * np.arange(-3, 4)[:, None]:
                draw.line([*start, *(start + step)], paint, thickness)
        elif kind == "text":
            draw.text((x, y), text, _WHITE, _font(round(4 + side / 3)))
        else:
            shape = draw.ellipse if kind == "round" else draw.rectangle
            shape((x - side / 2, y - side / 2, x + side / 2, y + side / 2), face, rim, 1 + int(side / 10))
            draw.text((x, y), text[:2], ink, _font(round(side / 2)), anchor="mm")
    return np.asarray(image)


def add_figures(frame: NDArray[np.uint8], rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """Adds dark shapes, like distant people and cars in fog."""
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image, "RGBA")
    for _ in range(count):
        x, y = rng.uniform(0, image.size)
        width = log_uniform(rng, 3, 24)
        grey, opacity = int(rng.integers(80)), int(rng.integers(70, 256))
        shade = (grey, grey, grey, opacity)
        draw.rounded_rectangle((x, y, x + width, y + width * rng.uniform(0.6, 3)), rng.uniform(0, width / 3), shade)
    return np.asarray(image)
