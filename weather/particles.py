"""Rain streaks, snow and drops on the lens. Sizes are in pixels, as they are on a sensor."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from weather.fields import Field, log_uniform

#: Shapes are drawn this much larger and scaled down, for soft edges.
_OVERSAMPLING = 2


def _canvas(clean: Field) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    canvas = Image.new("L", (_OVERSAMPLING * clean.shape[1], _OVERSAMPLING * clean.shape[0]))
    return canvas, ImageDraw.Draw(canvas)


def _layer(canvas: Image.Image, blur: float) -> Field:
    image = canvas.reduce(_OVERSAMPLING).filter(ImageFilter.GaussianBlur(blur))
    return np.asarray(image, dtype=np.float32)[..., None] / 255


def _places(rng: np.random.Generator, canvas: Image.Image, per_pixel: float) -> Field:
    count = rng.poisson(per_pixel * canvas.width * canvas.height / _OVERSAMPLING**2)
    return rng.random((count, 2)) * canvas.size


def add_rain(clean: Field, rng: np.random.Generator) -> Field:
    """I = J + the sum of streak layers (equation 2): far ones fine and dense, near ones long and few."""
    wind, strength, rainy = rng.normal(0, 0.25), rng.uniform(0.2, 0.65), clean
    for length, thickness, per_pixel in ((14, 1, 0.012), (28, 2, 0.003), (55, 3, 0.0006)):
        canvas, draw = _canvas(clean)
        centres = _places(rng, canvas, per_pixel * log_uniform(rng, 0.2, 1.5))
        angles = rng.normal(wind, 0.03, len(centres))
        reach = np.stack([np.sin(angles), np.cos(angles)], axis=1) * length * rng.uniform(0.4, 1.6, (len(centres), 1))
        width = thickness + int(rng.integers(2))
        ends = np.hstack([centres - reach, centres + reach]).tolist()
        for line, level in zip(ends, rng.integers(70, 256, len(centres)).tolist(), strict=True):
            draw.line(line, fill=level, width=width)
        rainy = rainy + strength * _layer(canvas, rng.uniform(0.2, 0.4 + 0.25 * thickness))
    return np.minimum(rainy, 1)


def add_snow(clean: Field, rng: np.random.Generator) -> Field:
    """K = J (1 - Z R) + C Z R (equation 3; its veil is `add_haze`): flakes R of opacity Z and colour C."""
    colour = np.clip(rng.uniform(0.8, 1) + rng.normal(0, 0.015, 3), 0, 1).astype(np.float32)
    drift, snowy = rng.normal((0, 1), 0.6) * rng.uniform(0, 1.5), clean
    for radius, per_pixel in ((0.9, 0.006), (1.9, 0.0016), (4.0, 0.0002)):
        canvas, draw = _canvas(clean)
        centres = _places(rng, canvas, per_pixel * log_uniform(rng, 0.3, 2))
        radii = _OVERSAMPLING * radius * rng.uniform(0.6, 1.4, (len(centres), 1)) * rng.uniform(0.8, 1.2, centres.shape)
        opacities = rng.integers(110, 256, len(centres)).tolist()
        for moment in (0, 0.5, 1):
            moved = centres + moment * drift * radii
            for box, opacity in zip(np.hstack([moved - radii, moved + radii]).tolist(), opacities, strict=True):
                draw.ellipse(box, fill=opacity)
        cover = _layer(canvas, radius * rng.uniform(0.2, 0.5))
        snowy = snowy * (1 - cover) + colour * cover
    return snowy


def add_drops(clean: Field, rng: np.random.Generator) -> Field:
    """Each drop is a small lens, out of focus: it shows its surroundings shrunk, upside down and blurred."""
    height, width = clean.shape[:2]
    blurred = ndimage.uniform_filter(clean, (7, 7, 1))
    wet = clean.copy()
    for _ in range(1 + rng.poisson(height * width * log_uniform(rng, 1e-4, 5e-4))):
        y, x, radius = rng.uniform(0, height - 1), rng.uniform(0, width - 1), log_uniform(rng, 4, 18)
        tall = radius * rng.uniform(1, 1.4)
        rows = np.arange(max(0, int(y - tall)), min(height, int(y + tall) + 1))[:, None]
        columns = np.arange(max(0, int(x - radius)), min(width, int(x + radius) + 1))
        distance = np.hypot((rows - y) / tall, (columns - x) / radius)
        cover = (np.clip(3 * (1 - distance), 0, 1) * rng.uniform(0.6, 1))[..., None]
        seen_rows = np.clip(y - 2.5 * (rows - y) - tall, 0, height - 1).astype(int)
        seen_columns = np.clip(x - 2.5 * (columns - x), 0, width - 1).astype(int)
        seen = np.minimum(blurred[seen_rows, seen_columns] + rng.uniform(0.02, 0.15), 1)
        wet[rows, columns] += cover * (seen - wet[rows, columns])
    return wet
