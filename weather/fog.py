"""Fog as a camera sees it, and what a restorer should make of it.

The exact inverse of the scattering model is no good target. A camera exposes for the fog, so the scene behind it is
dark; and at the horizon the inverse multiplies noise without limit. A target here gains a limited contrast, and is
exposed again.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from weather.fields import Field, log_uniform, smooth_noise
from weather.haze import guess_depth, scatter

#: No part of a target has more than this times its input's contrast.
_MOST_GAIN = 3.0
#: A target keeps at least this share of its input's brightness.
_LEAST_BRIGHTNESS = 0.72
#: The new exposure raises the highlights no higher than this.
_HIGHLIGHTS = 0.95
#: The new exposure multiplies the light by no more than this.
_MOST_EXPOSURE = 1.6
#: Light haze on a bright day hardly moves a camera's exposure, so its target is the scene itself, down to this share.
_LEAST_IN_LIGHT_HAZE = 0.62
#: The share of the dark channel that is taken to be veil in a real frame. The rest keeps shadows from black.
_VEIL_SHARE = 0.73
#: A real frame's noise and compression allow less gain.
_MOST_REAL_GAIN = 2.3
#: The labels of the sky, and of the road and the pavement, in CamVid's class maps.
_SKY, _GROUND = 0, (3, 4)


def depth_from_classes(classes: NDArray[np.uint8]) -> Field:
    """Depth in [0, 1]. The ground is a plane, a thing is as far as the ground under it, and the sky is farthest."""
    height = len(classes)
    rows, ground = np.arange(height)[:, None], np.isin(classes, _GROUND)
    horizon = np.argmax(ground.any(axis=1)) - 0.02 * height
    foot = np.minimum.accumulate(np.where(ground, rows, height)[::-1])[::-1]
    depth = ndimage.uniform_filter(np.minimum(1, 0.06 * height / (foot - horizon)), (1, 1 + height // 12))
    return np.where(classes == _SKY, 1, depth).astype(np.float32)


def exposed_like(restored: Field, foggy: Field) -> Field:
    """Brightens `restored` to match the foggy frame, as far as its highlights leave room."""
    headroom = _HIGHLIGHTS / max(float(np.quantile(restored.max(axis=2), 0.96)), 1e-3)
    gain = min(0.97 * float(foggy.mean()) / max(float(restored.mean()), 1e-3), headroom, _MOST_EXPOSURE)
    return _no_darker_than(_LEAST_BRIGHTNESS, np.clip(restored * max(1, gain), 0, 1), foggy)


def _no_darker_than(share: float, restored: Field, foggy: Field) -> Field:
    """Blends fog back into `restored`, until it has at least that share of the foggy frame's brightness."""
    lost = 1 - float(restored.mean()) / max(float(foggy.mean()), 1e-3)
    return foggy + (restored - foggy) * (1 - share) / max(lost, 1 - share)


def add_fog(clean: Field, rng: np.random.Generator, depth: Field | None = None) -> tuple[Field, Field]:
    """The frame in fog, and its target: light haze on a bright day, a grey veil of rain, or thick fog in any light."""
    height, width = clean.shape[:2]
    guessed = guess_depth(clean, rng)
    distance = guessed if depth is None else depth + rng.uniform(0, 0.6) * (guessed - depth)
    distance = distance + rng.uniform(0.1, 0.7) * (1 - distance)
    if rng.random() < 0.12:
        distance = distance * (0.2 + 1.3 * smooth_noise(rng, height, width, int(rng.integers(3, 7))))
    kind = rng.choice(["light", "veil", "thick"], p=[0.6, 0.22, 0.18])
    airlight: Field = np.ones(3, np.float32)
    if kind == "light":
        density, airlight = log_uniform(rng, 0.25, 1.3), airlight * rng.uniform(0.8, 1)
    elif kind == "veil":
        density, airlight = log_uniform(rng, 0.6, 2.5), airlight * rng.uniform(0.35, 0.85)
    else:
        density = log_uniform(rng, 1, 6)
        tint = 2 ** rng.normal(0, rng.choice([0.03, 0.1, 0.3], p=[0.6, 0.3, 0.1]), 3)
        light = (rng.triangular(0.2, 0.75, 0.97) * tint / tint.max()).astype(np.float32)
        airlight = light * (1 - rng.uniform(0, 0.3) * smooth_noise(rng, height, width, 2))[..., None]
        # The fog lights the scene too, and what is brighter than it glows.
        lamps = np.maximum(clean - 0.9, 0) * 10 * (clean.mean() < 0.25)
        if lamps.any():
            blur = height * rng.uniform(0.01, 0.04)
            airlight = airlight + 4 * ndimage.gaussian_filter(lamps, (blur, blur, 0))
        clean = np.maximum(clean * light * rng.uniform(0.7, 1.1), lamps)
    optical_depth = density * distance
    foggy = np.minimum(scatter(clean, optical_depth, airlight), 1)
    cleared = scatter(clean, np.maximum(optical_depth - np.log(_MOST_GAIN), 0), airlight)
    if kind == "light":
        return foggy, _no_darker_than(_LEAST_IN_LIGHT_HAZE, cleared, foggy)
    return foggy, exposed_like(cleared, foggy)


def target_for_real_fog(foggy: Field) -> Field:
    """He, Sun and Tang's dark channel prior, held back so that it neither crushes shadows nor darkens the frame."""
    window = max(3, round(min(foggy.shape[:2]) / 19))
    darkest = ndimage.minimum_filter(foggy.min(axis=2), window)
    airlight = np.maximum(foggy[darkest >= np.quantile(darkest, 0.85)].mean(axis=0), 0.05)
    shade = ndimage.minimum_filter((foggy / airlight).min(axis=2), window)
    veil = _VEIL_SHARE * np.minimum(shade, ndimage.gaussian_filter(shade, window))
    transmission = np.maximum(1 - ndimage.gaussian_filter(veil, window / 3), 1 / _MOST_REAL_GAIN)
    cleared = airlight + (foggy - airlight) / transmission[..., None]
    # The darker a pixel is, the more of its light it keeps.
    return exposed_like(np.maximum(cleared, np.minimum(0.75 * foggy, 0.05 + 0.2 * foggy)), foggy)
