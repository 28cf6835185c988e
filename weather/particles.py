"""Rain streaks, snow and drops on the lens. Sizes are in pixels, as they are on a sensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from weather.fields import Field, log_uniform, smooth_noise

#: Shapes are drawn this much larger and scaled down, for soft edges.
_OVERSAMPLING = 2


@dataclass(frozen=True)
class Fall:
    """How one rain or snowfall differs from an ordinary one in a small frame. Each number is a factor."""

    size: float = 1
    #: The length of a streak, or of a flake's trail.
    length: float = 1
    strength: float = 1
    defocus: float = 1
    slant: float = 1
    #: How many particles are far, at a middle distance, and near.
    numbers: tuple[float, ...] = (1, 1, 1)
    #: How much a streak's light varies along it, and a flake's across it, from 0 to 1.
    mottling: float = 0

    @classmethod
    def any(cls, rng: np.random.Generator) -> Fall:
        """From drizzle to a blizzard, as frames of up to 1080p show them."""
        size = log_uniform(rng, 0.7, 1.6 if rng.random() < 0.6 else 4)
        kept = rng.random(3) < 0.75  # Which of the three distances have any particles.
        kept[rng.integers(3)] = True
        is_storm = rng.random() < 0.2
        numbers = [log_uniform(rng, 2, 9) if is_storm else layer * log_uniform(rng, 0.6, 5) for layer in kept]
        return cls(
            size=size,
            length=log_uniform(rng, 0.3, 2.5),
            strength=log_uniform(rng, 0.5 if is_storm else 0.2, 1.4),
            defocus=log_uniform(rng, 0.6, 2),
            slant=log_uniform(rng, 0.5, 3),
            numbers=tuple(number / size**1.7 for number in numbers),
            mottling=max(0, rng.uniform(-0.4, 0.9)),
        )


ORDINARY = Fall()


def _canvas(clean: Field) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    canvas = Image.new("L", (_OVERSAMPLING * clean.shape[1], _OVERSAMPLING * clean.shape[0]))
    return canvas, ImageDraw.Draw(canvas)


def _layer(canvas: Image.Image, blur: float, fall: Fall, rng: np.random.Generator) -> Field:
    """What was drawn on the canvas, at the frame's size, blurred and mottled: from 0 to 1."""
    image = canvas.reduce(_OVERSAMPLING).filter(ImageFilter.GaussianBlur(blur * fall.defocus))
    layer = np.asarray(image, dtype=np.float32) / 255
    if fall.mottling:
        cells = 2 + int(max(image.size) / log_uniform(rng, 8, 80) / fall.size)
        clouds = smooth_noise(rng, image.height, image.width, cells)
        layer = layer * np.minimum(1, 1 + fall.mottling * (1.6 * clouds - 1.2))
    return np.maximum(layer, 0)[..., None]


def _places(rng: np.random.Generator, canvas: Image.Image, per_pixel: float) -> Field:
    count = rng.poisson(per_pixel * canvas.width * canvas.height / _OVERSAMPLING**2)
    return rng.random((count, 2)) * canvas.size


def add_rain(clean: Field, rng: np.random.Generator, fall: Fall = ORDINARY) -> Field:
    """I = J + the sum of streak layers (equation 2): far ones fine and dense, near ones long and few."""
    wind = fall.slant * rng.normal(0, 0.25)
    strength = fall.strength * rng.uniform(0.2, 0.65)
    rainy = clean
    layers = ((14, 1, 0.012), (28, 2, 0.003), (55, 3, 0.0006))
    for (length, thickness, per_pixel), number in zip(layers, fall.numbers, strict=True):
        canvas, draw = _canvas(clean)
        centres = _places(rng, canvas, number * per_pixel * log_uniform(rng, 0.2, 1.5) / max(fall.length, 0.6))
        angles = rng.normal(wind, 0.03 * fall.slant, len(centres))
        lengths = fall.size * fall.length * length * rng.uniform(0.4, 1.6, (len(centres), 1))
        reach = np.stack([np.sin(angles), np.cos(angles)], axis=1) * lengths
        width = round(fall.size * (thickness + int(rng.integers(2))))
        ends = np.hstack([centres - reach, centres + reach]).tolist()
        for line, level in zip(ends, rng.integers(70, 256, len(centres)).tolist(), strict=True):
            draw.line(line, fill=level, width=width)
        rainy = rainy + strength * _layer(canvas, fall.size * rng.uniform(0.2, 0.4 + 0.25 * thickness), fall, rng)
    return np.minimum(rainy, 1)


def add_snow(clean: Field, rng: np.random.Generator, fall: Fall = ORDINARY) -> Field:
    """K = J (1 - Z R) + C Z R (equation 3; its veil is `add_haze`): flakes R of opacity Z and colour C."""
    level = rng.uniform(0.8, 1) * min(1, 0.5 + 0.6 * fall.strength)
    colour = np.clip(level + rng.normal(0, 0.015, 3), 0, 1).astype(np.float32)
    drift = fall.length * rng.normal((0, 1), 0.6) * rng.uniform(0, 1.5)
    snowy = clean
    layers = ((0.9, 0.006), (1.9, 0.0016), (4.0, 0.0002))
    for (radius, per_pixel), number in zip(layers, fall.numbers, strict=True):
        canvas, draw = _canvas(clean)
        radius *= fall.size
        centres = _places(rng, canvas, number * per_pixel * log_uniform(rng, 0.3, 2))
        radii = _OVERSAMPLING * radius * rng.uniform(0.6, 1.4, (len(centres), 1)) * rng.uniform(0.8, 1.2, centres.shape)
        opacities = rng.integers(110, 256, len(centres)).tolist()
        for moment in np.linspace(0, 1, max(3, round(3 * fall.length))):
            moved = centres + moment * drift * radii
            if fall.mottling:  # Flakes clump.
                moved += 0.5 * fall.mottling * radii * rng.normal(size=centres.shape)
            for box, opacity in zip(np.hstack([moved - radii, moved + radii]).tolist(), opacities, strict=True):
                draw.ellipse(box, fill=opacity)
        cover = _layer(canvas, radius * rng.uniform(0.2, 0.5), fall, rng)
        snowy = snowy * (1 - cover) + colour * cover
    return snowy


def add_drops(clean: Field, rng: np.random.Generator, fall: Fall = ORDINARY) -> Field:
    """Each drop is a small lens, out of focus: it shows its surroundings shrunk, upside down and blurred."""
    height, width = clean.shape[:2]
    blur = round(7 * fall.size * fall.defocus)
    blurred, wet = ndimage.uniform_filter(clean, (blur, blur, 1)), clean.copy()
    for _ in range(1 + rng.poisson(height * width * log_uniform(rng, 1e-4, 5e-4) / fall.size**2)):
        y, x, radius = rng.uniform(0, height - 1), rng.uniform(0, width - 1), fall.size * log_uniform(rng, 4, 18)
        tall = radius * rng.uniform(1, 1.4)
        rows = np.arange(max(0, int(y - tall)), min(height, int(y + tall) + 1))[:, None]
        columns = np.arange(max(0, int(x - radius)), min(width, int(x + radius) + 1))
        distance = np.hypot((rows - y) / tall, (columns - x) / radius)
        cover = (np.clip(3 / fall.defocus * (1 - distance), 0, 1) * rng.uniform(0.6, 1))[..., None]
        seen_rows = np.clip(y - 2.5 * (rows - y) - tall, 0, height - 1).astype(int)
        seen_columns = np.clip(x - 2.5 * (columns - x), 0, width - 1).astype(int)
        seen = np.minimum(blurred[seen_rows, seen_columns] + rng.uniform(0.02, 0.15), 1)
        wet[rows, columns] += cover * (seen - wet[rows, columns])
    return wet
