"""Open sky over a clear scene. It is as smooth as fog, so a network that seldom sees it confuses the two."""

from __future__ import annotations

from colorsys import hsv_to_rgb

import numpy as np

from weather.fields import Field, log_uniform, smooth_noise


def add_sky(clean: Field, rng: np.random.Generator) -> tuple[Field, Field]:
    """The frame under a blue, an evening or an overcast sky, and a map from 0 to 1 of where that sky is."""
    height, width = clean.shape[:2]
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    hills = smooth_noise(rng, 1, width, int(rng.integers(2, 8))) - 0.5
    buildings = int(rng.integers(4, 40))
    roofs = rng.random(buildings)[np.arange(width) * buildings // width] ** rng.uniform(1, 6)
    skyline = rng.uniform(0.25, 0.9) + rng.uniform(0, 0.3) * hills - rng.uniform(0, 0.7) * roofs
    cover = np.clip(height * (skyline - rows), 0, 1).astype(np.float32)

    is_overcast = rng.random() < 0.35
    if is_overcast:
        saturation, light = rng.uniform(0, 0.15), rng.uniform(0.6, 1)
    else:
        saturation, light = rng.uniform((0.3, 0.25), (0.8, 1))
    hue = rng.normal(0.6, 0.03)
    glow = rng.uniform(0, 0.15) if rng.random() < 0.15 else hue
    zenith = np.array(hsv_to_rgb(hue, saturation, light * rng.uniform(0.7, 1)), np.float32)
    horizon = np.array(hsv_to_rgb(glow, saturation * rng.uniform(0.4, 1), light), np.float32)
    sky = zenith + rows[..., None] * (horizon - zenith)
    clouds = log_uniform(rng, 0.02, 0.8) * smooth_noise(rng, height, width, int(rng.integers(2, 7)))[..., None] ** 2
    # The sky lights the scene.
    lit = clean * min(1, float(light) + rng.uniform(0.1, 0.5))
    return lit + cover[..., None] * (sky + clouds * (light - sky) - lit), cover
