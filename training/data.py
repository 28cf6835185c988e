"""Training batches and validation frames, from paired folders or from clean frames with weather made on the fly."""

from __future__ import annotations

import io
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

from runtime.errors import FrameError
from runtime.frames import Frame, to_frame
from runtime.media.interface import FrameSource, SourceFrame, read_one
from runtime.media.pairs import PairedFolder
from runtime.media.sources import open_frames
from training.recipes import Recipe
from weather import add_weather

WEATHER_SHARES = {
    "clear": 0.15,
    "haze": 0.30,
    "patchy-haze": 0.07,
    "rain": 0.13,
    "snow": 0.13,
    "drops": 0.05,
    "rain-haze": 0.08,
    "snow-haze": 0.06,
    "rain-drops": 0.03,
}
VALIDATION_KINDS = ("clear", "haze", "rain", "snow")
LARGEST_VALIDATION = 64


@dataclass(frozen=True)
class Scene:
    """One frame of a source: degraded, with its ground truth; or clean, to put weather on."""

    source: FrameSource
    index: int

    def read(self) -> SourceFrame:
        return read_one(self.source, self.index)


@dataclass(frozen=True)
class Split:
    training: list[Scene]
    validation: list[Scene]


def split_scenes(clean: Sequence[Path], paired_folders: Sequence[tuple[Path, Path]]) -> Split:
    """Holds out the last twentieth of each source: in a drive, scattered frames would have twins in training."""
    split = Split([], [])
    for source in [*map(open_frames, clean), *(open_frames(*two) for two in paired_folders)]:
        # Several degraded frames can share one ground truth, and must stay on one side.
        truths: Sequence[object] = (
            [x.clean for x in source.pairs] if isinstance(source, PairedFolder) else range(len(source))
        )
        distinct = list(dict.fromkeys(truths))
        held_out = set(distinct[-min(math.ceil(len(distinct) / 20), LARGEST_VALIDATION) :])
        for index, truth in enumerate(truths):
            (split.validation if truth in held_out else split.training).append(Scene(source, index))
    if not split.training:
        raise FrameError("training needs at least two different scenes in a source: one is held out for validation")
    return split


def validation_frames(scenes: Sequence[Scene]) -> Iterator[tuple[str, Frame, Frame]]:
    """Kind, degraded frame and clean frame: whole, and the same every time."""
    for index, scene in enumerate(scenes[:: math.ceil(len(scenes) / LARGEST_VALIDATION)]):
        if (item := scene.read()).clean is not None:
            yield "pairs", item.frame, item.clean
            continue
        clean, rng = item.frame, np.random.default_rng(index)
        for kind in VALIDATION_KINDS:
            yield kind, add_weather(clean, kind, rng), clean


#: From a scene and a side to a square input and its target.
Sample = Callable[[Scene, int, np.random.Generator], list[Frame]]


def pair_of_crops(scene: Scene, side: int, rng: np.random.Generator) -> list[Frame]:
    if (item := scene.read()).clean is not None:
        # Shrinking a pair shrinks its streaks too, so half of the crops stay at the camera's own scale.
        return crop([item.frame, item.clean], side, rng, native=rng.random() < 0.5)
    (clean,) = crop([vary_colours(item.frame, rng)], side, rng, native=rng.random() < 0.15)
    kind = str(rng.choice(list(WEATHER_SHARES), p=list(WEATHER_SHARES.values())))
    degraded = add_weather(clean, kind, rng)
    if kind != "clear" and rng.random() < 0.3:
        degraded = _compress(degraded, quality=int(rng.integers(70, 96)))
    return [degraded, clean]


class Batches(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """One process's share of each step's batch. It depends on the step alone, so a resumed run sees the same data."""

    def __init__(
        self, scenes: Sequence[Scene], recipe: Recipe, rank: int = 0, processes: int = 1, sample: Sample = pair_of_crops
    ) -> None:
        self.scenes, self.recipe, self.sample = scenes, recipe, sample
        self.slots = range(rank, recipe.batch, processes)
        self.steps_per_epoch = math.ceil(len(scenes) / recipe.batch)

    def __len__(self) -> int:
        return sys.maxsize if self.recipe.minutes else self.recipe.epochs * self.steps_per_epoch

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        seed, (epoch, position) = self.recipe.seed, divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([seed, 1, epoch]).permutation(len(self.scenes))
        side = int(np.random.default_rng([seed, 2, step]).choice(self.recipe.crops))
        samples = []
        for slot in self.slots:
            scene = self.scenes[order[(position * self.recipe.batch + slot) % len(order)]]
            samples.append(self.sample(scene, side, np.random.default_rng([seed, 3, step, slot])))
        degraded, clean = torch.from_numpy(np.stack(samples, axis=1)).permute(0, 1, 4, 2, 3) / 255
        return degraded, clean


def crop(frames: Sequence[Frame], side: int, rng: np.random.Generator, native: bool) -> list[Frame]:
    """The same square of each frame, at any scale up to the whole: attention reads the histogram of all it sees."""
    height, width = frames[0].shape[:2]
    largest = min(height, width)
    span = min(side, largest)
    if not native:
        span += round((largest - span) * rng.random() ** 0.5)
    left, top = int(rng.integers(width - span + 1)), int(rng.integers(height - span + 1))
    box, direction = (left, top, left + span, top + span), rng.choice([-1, 1])
    crops = (Image.fromarray(frame).resize((side, side), Image.Resampling.BICUBIC, box) for frame in frames)
    return [np.asarray(crop)[:, ::direction] for crop in crops]


def vary_colours(clean: Frame, rng: np.random.Generator) -> Frame:
    """Other cameras and other light. The black level is never raised, since that is what haze does."""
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
