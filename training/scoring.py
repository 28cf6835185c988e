"""A network's PSNR on whole frames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch import nn

from networks import restore_frame
from runtime.images import Frame
from runtime.parity import psnr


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
