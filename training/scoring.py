"""A network's PSNR on whole frames."""

from __future__ import annotations

import copy
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from tabulate import tabulate
from torch import nn
from tqdm import tqdm

from networks import restore_frame
from networks.layers.histogram_attention import HistogramAttention
from runtime.bundle.parity import psnr
from runtime.frames import Frame
from runtime.media.interface import FrameSource
from weather import add_weather

#: The lowest and the highest PSNR of a synthetic test input, in dB.
_TEST_RANGES = {"haze": (10, 18), "rain": (18, 26), "snow": (18, 26)}
_MOST_DRAWS = 50
#: Scores are capped at this when weights are compared, or clear frames at 100 dB would outweigh the weather.
_ENOUGH_DB = 40.0


@dataclass(frozen=True)
class Score:
    frames: int
    input_psnr: float
    psnr: float
    worst_psnr: float
    #: The first frame: degraded, restored and clean, side by side.
    picture: Frame


def score(network: nn.Module, frames: Iterable[tuple[str, Frame, Frame]]) -> dict[str, Score]:
    """The mean RGB PSNR for each kind of frame. Each of `frames` is a kind, a degraded frame and its target."""
    figures, pictures, previous = defaultdict(list), {}, None
    for kind, degraded, clean in frames:
        if degraded is not previous:  # One frame may come with several targets in a row.
            restored, previous = restore_frame(network, degraded), degraded
        figures[kind].append((psnr(degraded, clean), psnr(restored, clean)))
        if kind not in pictures:
            pictures[kind] = np.hstack([degraded, restored, clean])
    scores = {}
    for kind, rows in figures.items():
        mean_before, mean_after = np.mean(rows, axis=0).tolist()
        worst_after = min(after for _, after in rows)
        scores[kind] = Score(len(rows), mean_before, mean_after, worst_after, pictures[kind])
    return scores


def mean_psnr(scores: dict[str, Score]) -> float:
    """The figure by which the best weights are chosen."""
    return fmean(min(result.psnr, _ENOUGH_DB) for result in scores.values())


def before_and_after(
    first: nn.Module, last: nn.Module, frames: Callable[[], Iterable[tuple[str, Frame, Frame]]]
) -> tuple[str, bool]:
    """A table of the two networks' scores on the same held-out frames, and whether the last is the better."""
    before, after = (score(network, tqdm(frames(), "Held-out frames", leave=False)) for network in (first, last))
    rows = [
        [kind, old.frames, old.input_psnr, old.psnr, new.psnr, old.worst_psnr, new.worst_psnr]
        for (kind, old), new in zip(before.items(), after.values(), strict=True)
    ]
    columns = ["Held out, PSNR in dB", "Frames", "Input", "Before", "After", "Worst before", "Worst after"]
    return tabulate(rows, columns, floatfmt=".2f"), mean_psnr(after) > mean_psnr(before)


def closing_advice(out: Path, has_gained: bool) -> str:
    if has_gained:
        best = shlex.quote(str(out / "best.safetensors"))
        return f"Done. Deploy it with: python -m export.build_engine {best} --out BUNDLE"
    return (
        "Done, but the run did not beat its first weights on the held-out frames, so keep those. Train for longer, on "
        f"more frames or at a lower rate. The weights that it reached are {out / 'last.safetensors'}"
    )


def synthetic_test_frames(source: FrameSource) -> Iterator[tuple[str, Frame, Frame]]:
    """Each clean frame as it is, and under each weather, drawn again until its PSNR is in that weather's range."""
    for index, item in enumerate(source.read(range(len(source)))):
        clean, rng = item.frame, np.random.default_rng(index)
        yield "clear", clean, clean
        for kind, (lowest, highest) in _TEST_RANGES.items():
            for _ in range(_MOST_DRAWS):
                degraded = add_weather(clean, kind, rng)
                if lowest <= psnr(degraded, clean) <= highest:
                    yield kind, degraded, clean
                    break


def paired_test_frames(source: FrameSource) -> Iterator[tuple[str, Frame, Frame]]:
    """Each frame that has ground truth, with the source's path as its kind."""
    for item in source.read(range(len(source))):
        if item.clean is not None:
            yield str(source.path), item.frame, item.clean


def without_histogram_attention(network: nn.Module) -> nn.Module:
    """A copy in which every histogram attention adds nothing."""
    network = copy.deepcopy(network)
    for module in network.modules():
        if isinstance(module, HistogramAttention):
            nn.init.zeros_(module.project_out.weight)
    return network
