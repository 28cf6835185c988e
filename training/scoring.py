"""A network's PSNR on whole frames."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import nn

from networks import restore_frame
from networks.layers.histogram_attention import HistogramAttention
from runtime.bundle.parity import psnr
from runtime.frames import Frame
from runtime.media.interface import FrameSource
from weather import add_weather

#: The PSNR of a test input, in dB.
_TEST_RANGES = {"haze": (10, 18), "rain": (18, 26), "snow": (18, 26)}
_MOST_DRAWS = 50


@dataclass(frozen=True)
class Score:
    frames: int
    input_psnr: float
    psnr: float
    #: The first frame: degraded, restored and clean, side by side.
    picture: Frame


def score(network: nn.Module, frames: Iterable[tuple[str, Frame, Frame]]) -> dict[str, Score]:
    """Mean RGB PSNR for each kind among (kind, degraded, clean)."""
    figures, pictures = defaultdict(list), {}
    for kind, degraded, clean in frames:
        restored = restore_frame(network, degraded)
        figures[kind].append((psnr(degraded, clean), psnr(restored, clean)))
        if kind not in pictures:
            pictures[kind] = np.hstack([degraded, restored, clean])
    means = {kind: np.mean(values, axis=0).tolist() for kind, values in figures.items()}
    return {kind: Score(len(figures[kind]), before, after, pictures[kind]) for kind, (before, after) in means.items()}


def synthetic_test_frames(source: FrameSource) -> Iterator[tuple[str, Frame, Frame]]:
    """Each clean frame as it is, and under each weather, drawn again until its PSNR is in that weather's range."""
    for index, item in enumerate(source.read(range(len(source)))):
        clean, rng = item.frame, np.random.default_rng(index)
        yield "clear", clean, clean
        for kind, (lowest, highest) in _TEST_RANGES.items():
            draws = (add_weather(clean, kind, rng) for _ in range(_MOST_DRAWS))
            if (frame := next((x for x in draws if lowest <= psnr(x, clean) <= highest), None)) is not None:
                yield kind, frame, clean


def without_histogram_attention(network: nn.Module) -> nn.Module:
    """A copy in which every histogram attention adds nothing."""
    network = copy.deepcopy(network)
    for module in network.modules():
        if isinstance(module, HistogramAttention):
            nn.init.zeros_(module.project_out.weight)
    return network
