"""The scenes that a run trains on and holds out, and its batches."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from runtime.errors import FrameError
from runtime.files import sha256_of
from runtime.media.folders import list_images
from runtime.media.interface import FrameSource, SourceFrame, read_one
from runtime.media.overlap import overlapped
from runtime.media.pairs import PairedFolder
from runtime.media.sources import files_of, open_frames
from training.recipes import Recipe

LARGEST_VALIDATION = 64
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Scene:
    """One frame of a source: degraded, with its ground truth; clean, to put weather on; or in real fog."""

    source: FrameSource
    index: int
    foggy: bool = False
    #: An image of class labels for a clean frame. Its sky and ground give the frame's depth.
    class_map: Path | None = None

    def read(self) -> SourceFrame:
        return read_one(self.source, self.index)


@dataclass(frozen=True)
class Split:
    training: list[Scene]
    validation: list[Scene]


def fingerprints(scenes: Sequence[Scene]) -> dict[str, str]:
    """A hash of each source's files, with the source's path. The same files elsewhere give the same hash."""
    found = {}
    for source in {id(scene.source): scene.source for scene in scenes}.values():
        own = [scene for scene in scenes if scene.source is source]
        files = [*files_of(source), *dict.fromkeys(scene.class_map for scene in own if scene.class_map)]
        hashes = tqdm(overlapped(sha256_of, files), f"Reading {source.path}", len(files), delay=2, leave=False)
        content = own[0].foggy, list(hashes), *source.topics
        found[hashlib.sha256(repr(content).encode()).hexdigest()] = str(source.path)
    return found


def split_scenes(
    clean: Sequence[Path],
    paired_folders: Sequence[tuple[Path, Path]],
    foggy: Sequence[Path] = (),
    class_maps: Path | None = None,
    balanced: bool = False,
    topics: Sequence[str] = (),
) -> Split:
    """Holds out the last twentieth of each source. Frames scattered over a drive would be too like their neighbours.

    If `balanced`, a small source is repeated, so that each source's share follows the square root of its size.
    """
    sources = [(open_frames(path, None, topics), False) for path in clean]
    sources += [(open_frames(path, truth, topics), False) for path, truth in paired_folders]
    sources += [(open_frames(path, topics=topics), True) for path in foggy]
    maps = {path.stem: path for path in list_images(class_maps)} if class_maps else {}
    split, largest = Split([], []), max(len(source) for source, _ in sources)
    for source, is_foggy in sources:
        # Several degraded frames can share one ground truth, and must stay on one side.
        truths: Sequence[object] = range(len(source))
        if isinstance(source, PairedFolder):
            truths = [pair.clean for pair in source.pairs]
        distinct = list(dict.fromkeys(truths))
        held_out = set(distinct[-min(math.ceil(len(distinct) / 20), LARGEST_VALIDATION) :])
        repeats = round((largest / len(source)) ** 0.5) if balanced else 1
        for index, truth in enumerate(truths):
            scene = Scene(source, index, is_foggy, maps.get(Path(source.name(index)).stem))
            if truth in held_out:
                split.validation.append(scene)
            else:
                split.training.extend([scene] * repeats)
    if not split.training:
        raise FrameError("training needs at least two different scenes in a source: one is held out for validation")
    if class_maps and not any(scene.class_map for scene in split.training):
        raise FrameError(f"no class map in {class_maps} has the name of a frame")
    return split


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """Up to `most` items, evenly spaced from the first."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


#: Takes a scene and a side in pixels, and gives a square input, its target, and any labels of a fixed shape.
Sample = Callable[[Scene, int, np.random.Generator], Sequence[NDArray[Any]]]


class Batches(torch.utils.data.Dataset[tuple[Tensor, ...]]):
    """One process's share of each step's batch. It depends on the step alone, so a resumed run sees the same data."""

    def __init__(
        self, scenes: Sequence[Scene], recipe: Recipe, sample: Sample, rank: int = 0, processes: int = 1
    ) -> None:
        self.scenes, self.recipe, self.sample = scenes, recipe, sample
        self.slots = range(rank, recipe.batch, processes)
        self.steps_per_epoch = math.ceil(len(scenes) / recipe.batch)

    def __len__(self) -> int:
        return sys.maxsize if self.recipe.minutes else self.recipe.epochs * self.steps_per_epoch

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        seed = self.recipe.seed
        epoch, position = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([seed, 1, epoch]).permutation(len(self.scenes))
        side = int(np.random.default_rng([seed, 2, step]).choice(self.recipe.crops))
        samples = []
        for slot in self.slots:
            scene = self.scenes[order[(position * self.recipe.batch + slot) % len(order)]]
            samples.append(self.sample(scene, side, np.random.default_rng([seed, 3, step, slot])))
        degraded, clean, *labels = (torch.from_numpy(np.stack(part)) for part in zip(*samples, strict=True))
        return degraded.permute(0, 3, 1, 2) / 255, clean.permute(0, 3, 1, 2) / 255, *labels
