"""Haze: I = J t + A (1 - t), with t = exp(-density x depth). Equation 1 of the multi-weather paper."""

from __future__ import annotations

import numpy as np

from weather.fields import Field, log_uniform, normalise, smooth_noise, stretch


def guess_depth(clean: Field, rng: np.random.Generator) -> Field:
    """A plausible depth in [0, 1] where none was measured: higher and brighter is farther, give or take."""
    height, width = clean.shape[:2]
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    horizon = rng.uniform(0, 0.6)
    ground = np.clip((1 - rows) / (1 - horizon), 0, 1) ** rng.uniform(1, 2.5)
    cells = int(rng.integers(4, 40))
    brightness = stretch(stretch(clean[..., 2], cells, cells), height, width)
    weights = rng.uniform((0.2, 0, 0), (1, 0.7, 0.7)).tolist()
    return normalise(weights[0] * ground + weights[1] * brightness + weights[2] * smooth_noise(rng, height, width, 3))


def scatter(clean: Field, optical_depth: Field, airlight: Field | float) -> Field:
    transmission = np.exp(-optical_depth)[..., None]
    return clean * transmission + airlight * (1 - transmission)


def add_haze(
    clean: Field,
    rng: np.random.Generator,
    depth: Field | None = None,
    density: tuple[float, float] = (0.25, 2.2),
    patchy: bool = False,
) -> Field:
    """`density` is the range of the optical depth at the farthest point; `depth` is in [0, 1]."""
    nearest = rng.uniform(0.1, 0.7)
    distance = nearest + (1 - nearest) * (guess_depth(clean, rng) if depth is None else depth)
    if patchy:
        distance = distance * (0.2 + 1.3 * smooth_noise(rng, clean.shape[0], clean.shape[1], int(rng.integers(3, 7))))
    tint = rng.normal(0, 0.025, 3) * (rng.random() < 0.5)
    airlight = np.clip(rng.triangular(0.55, 0.95, 1.0) + tint, 0, 1).astype(np.float32)
    return scatter(clean, log_uniform(rng, *density) * distance, airlight)
