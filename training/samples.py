"""From a scene to a network's input and its target: crops, other light, and weather made on the fly."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from runtime.frames import Frame, to_frame
from runtime.media.images import read_image
from training.data import LARGEST_VALIDATION, Scene
from training.recipes import Stage
from weather.fields import Field, log_uniform, stretch, to_field
from weather.fog import add_fog, depth_from_classes, target_for_real_fog
from weather.furniture import add_figures, add_lamps, add_signs, at_night
from weather.haze import guess_depth
from weather.particles import Fall, add_drops, add_rain, add_snow
from weather.sky import add_sky

_PARTICLES = {"rain": (add_rain,), "snow": (add_snow,), "drops": (add_drops,), "rain-drops": (add_rain, add_drops)}
_PARTICLE_SHARES = (0.44, 0.42, 0.11, 0.03)
#: For each stage, and for a whole network: the chances of fog and of particles.
_CHANCES: dict[Stage | None, tuple[float, float]] = {None: (0.5, 0.5), "particles": (0.2, 0.7), "veil": (0.5, 0.2)}
_VALIDATION_KINDS: dict[Stage | None, tuple[str, ...]] = {
    None: ("clear", "haze", "rain", "snow"),
    "particles": ("clear", "rain", "snow"),
    "veil": ("clear", "haze"),
}


def pair_of_crops(scene: Scene, side: int, rng: np.random.Generator, stage: Stage | None = None) -> list[Frame]:
    """A square input and its target. For one `stage`, the target keeps the weather that the other stage removes."""
    item = scene.read()
    if item.clean is not None:
        # Shrinking a pair shrinks its streaks too, so half of the crops stay at the camera's own scale.
        return crop([item.frame, item.clean], side, rng, native=rng.random() < 0.5)
    has_fog, has_particles = rng.random(2) < _CHANCES[stage]
    frames = [item.frame]
    if has_fog and scene.class_map:
        classes = read_image(scene.class_map)[::3, ::3, 0]
        frames.append(to_frame(stretch(depth_from_classes(classes), *item.frame.shape[:2])))
    if stage == "veil":
        frame, *depths = _most_of(frames, side, rng)
    else:
        native_share = 0.5 if stage and not scene.foggy else 0.15
        frame, *depths = crop(frames, side, rng, native=rng.random() < native_share)
    depth: Field | None = to_field(depths[0]) if depths else None
    if scene.foggy:
        frame = to_frame(to_field(frame) * rng.uniform(0.75, 1.05) * rng.uniform(0.95, 1.05, 3))
    else:
        frame = vary_colours(frame, rng)
        if stage != "particles" and rng.random() < 0.25:
            under_sky, sky = add_sky(to_field(frame), rng)
            frame = to_frame(under_sky)
            depth = np.maximum(sky, guess_depth(under_sky, rng) if depth is None else depth)
        frame = furnished(frame, rng, near=stage != "veil")
    if stage != "veil" and depth is None:
        frame = _with_other_textures(frame, rng)
    shares = None if stage == "veil" else _PARTICLE_SHARES
    particles = str(rng.choice(list(_PARTICLES), p=shares)) if has_particles else None
    pair = under_weather(frame, scene.foggy, has_fog, particles, stage, rng, depth)
    return pair if stage == "veil" else _through_a_camera(pair, rng)


def validation_frames(scenes: Sequence[Scene], stage: Stage | None = None) -> Iterator[tuple[str, Frame, Frame]]:
    """Yields a kind of weather, a whole frame under it, and that frame's target. They are the same every time."""
    for index, scene in enumerate(scenes[:: math.ceil(len(scenes) / LARGEST_VALIDATION)]):
        item = scene.read()
        if item.clean is not None:
            yield "pairs", item.frame, item.clean
            continue
        rng = np.random.default_rng(index)
        for kind in ("real fog",) if scene.foggy else _VALIDATION_KINDS[stage]:
            particles = kind if kind in _PARTICLES else None
            degraded, target = under_weather(item.frame, scene.foggy, kind == "haze", particles, stage, rng)
            yield kind, degraded, target


def under_weather(
    frame: Frame,
    is_foggy: bool,
    adds_fog: bool,
    particles: str | None,
    stage: Stage | None,
    rng: np.random.Generator,
    depth: Field | None = None,
) -> list[Frame]:
    """The frame with fog and particles added, and the target that this stage should make of it."""
    degraded = target = to_field(frame)
    if is_foggy and stage != "particles":
        target = target_for_real_fog(degraded)
    elif adds_fog and not is_foggy:
        degraded, target = add_fog(degraded, rng, depth)
    veiled = degraded
    for add in _PARTICLES[particles] if particles else ():
        degraded = add(degraded, rng, Fall.any(rng))
    if stage == "particles":
        target = veiled
    elif stage == "veil":  # Its input holds what the first stage leaves: all of a drop, and a trace of the rest.
        left = (1 if particles == "drops" else 0.3) * (degraded - veiled)
        degraded, target = veiled + left, target + left
    return [to_frame(degraded), to_frame(target)]


def furnished(frame: Frame, rng: np.random.Generator, near: bool) -> Frame:
    """Sometimes adds signs, night and lamps. Unless `near`, the frame is a thumbnail: no signs, and fewer lamps."""
    if near and rng.random() < 0.3:
        frame = add_signs(frame, rng, int(rng.integers(1, 5)))
    is_night = rng.random() < 0.15
    if is_night:
        frame = at_night(frame, rng)
    if rng.random() < (0.85 if is_night else 0.15):
        frame = add_lamps(frame, rng, round(log_uniform(rng, 1, 10 if near else 3)))
    # A clean lens has a little flare too.
    return to_frame(1 - (1 - to_field(frame)) * (1 - max(0, rng.uniform(-0.1, 0.04))))


def _with_other_textures(frame: Frame, rng: np.random.Generator) -> Frame:
    """Sometimes turns or sharpens the frame, or adds dark figures, so that no texture is taken for weather."""
    if rng.random() < 0.2:
        frame = np.rot90(frame, int(rng.integers(1, 4)))
    if rng.random() < 0.25:
        frame = np.asarray(ImageEnhance.Sharpness(Image.fromarray(frame)).enhance(rng.uniform(1.5, 4)))
    return add_figures(frame, rng, int(rng.integers(1, 4))) if rng.random() < 0.2 else frame


def _through_a_camera(frames: Sequence[Frame], rng: np.random.Generator) -> list[Frame]:
    """Sometimes adds the same noise and JPEG to each frame: they are no sign of weather, and are not to be removed."""
    if rng.random() < 0.3:
        noise = rng.normal(0, log_uniform(rng, 0.003, 0.025), (*frames[0].shape[:2], rng.choice([1, 3])))
        frames = [to_frame(to_field(frame) + noise) for frame in frames]
    quality = int(rng.integers(55, 96))
    return [_compress(frame, quality) for frame in frames] if rng.random() < 0.4 else list(frames)


def _random_window(frames: Sequence[Frame], side: int, spans: Sequence[int], rng: np.random.Generator) -> list[Frame]:
    """The same window of each frame, resized to a square and perhaps mirrored. `spans` is its width and height."""
    height, width = frames[0].shape[:2]
    left = int(rng.integers(width - spans[0] + 1))
    top = int(rng.integers(height - spans[1] + 1))
    box = (left, top, left + spans[0], top + spans[1])
    direction = rng.choice([-1, 1])
    squares = []
    for frame in frames:
        square = Image.fromarray(frame).resize((side, side), Image.Resampling.BICUBIC, box, reducing_gap=2)
        squares.append(np.asarray(square)[:, ::direction])
    return squares


def _most_of(frames: Sequence[Frame], side: int, rng: np.random.Generator) -> list[Frame]:
    """A large part of each frame, squeezed into a square as a thumbnail is."""
    share = np.minimum(1, rng.uniform(0.35, 1.15) * rng.uniform(0.8, 1.2, 2))
    return _random_window(frames, side, np.ceil(share * frames[0].shape[1::-1]).astype(int).tolist(), rng)


def crop(frames: Sequence[Frame], side: int, rng: np.random.Generator, native: bool) -> list[Frame]:
    """The same square of each frame, at any scale up to the whole: attention reads the histogram of all it sees.

    A `native` crop is never shrunk. Some are enlarged, since a large frame is softer than a small one.
    """
    largest = min(frames[0].shape[:2])
    span = min(side, largest)
    if not native:
        span += round((largest - span) * rng.random() ** 0.5)
    elif rng.random() < 0.35:
        span = math.ceil(span / rng.uniform(1, 2.5))
    return _random_window(frames, side, (span, span), rng)


def vary_colours(clean: Frame, rng: np.random.Generator) -> Frame:
    """The frame as another camera or light might show it. The black level is never raised, since haze does that."""
    if rng.random() < 0.25:
        return clean
    image = Image.fromarray(clean)
    if rng.random() < 0.5:
        image = ImageOps.autocontrast(image, cutoff=(0.2, 0), preserve_tone=True)
    image = ImageEnhance.Color(image).enhance(rng.uniform(0.8, 2.2))
    gains = rng.uniform(0.72, 1.05) * rng.uniform(0.95, 1.05, (3, 1))
    curves = to_frame(gains * np.linspace(0, 1, 256) ** (rng.uniform(0.75, 1.25) * rng.uniform(0.95, 1.05, (3, 1))))
    varied = np.asarray(image.point(curves.ravel().tolist()))
    return varied[..., rng.permutation(3)] if rng.random() < 0.2 else varied


def _compress(frame: Frame, quality: int) -> Frame:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))
