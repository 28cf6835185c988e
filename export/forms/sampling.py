"""Which pixels the sampled lowering reads. The choice is made block by block, from the size of the map."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from export.passes.limits import LONGEST_SORT
from runtime.bundle.choices import Lowering

Places = NDArray[np.int64]

_MOST_SAMPLES = 4
#: A map gets one sample for every this many pixels: on a large map, they cost next to nothing.
_PIXELS_A_SAMPLE = 20 * LONGEST_SORT


def as_indices(places: Places, like: Tensor) -> Tensor:
    return torch.tensor(places.ravel(), dtype=torch.int32, device=like.device)


def read_at(flat: Tensor, places: Places) -> Tensor:
    return flat.index_select(2, as_indices(places, flat))


@dataclass(frozen=True)
class Sampling:
    #: The fewest samples. Each is one native sort; more heads cut it into smaller bins, and so need more of them.
    fewest_samples: int
    #: How many of each channel's lowest values, and of its highest, are computed exactly.
    tail: int
    table_entries: int
    offset: int = 0

    @staticmethod
    def of(lowering: Lowering) -> Sampling:
        assert lowering.samples is not None
        return replace(_SAMPLINGS[lowering.samples], offset=lowering.sample_offset)

    def samples(self, pixels: int, heads: int) -> int:
        """How many samples a map gets. A small map gets none: they would save little there, and model it poorly."""
        wanted = max(self.fewest_samples, math.ceil(heads / 2), pixels // _PIXELS_A_SAMPLE)
        samples = min(wanted, _MOST_SAMPLES)
        return samples if pixels > min(3 * samples, _MOST_SAMPLES) * LONGEST_SORT else 0

    def pixels(self, height: int, width: int, heads: int) -> tuple[Places, Places]:
        """Rows and columns, each [samples, count], on a golden-ratio lattice: a regular stride would alias."""
        count = LONGEST_SORT // heads * heads
        index = np.arange(self.samples(height * width, heads) * count).reshape(count, -1).T
        rows = (index + 0.5) * height / index.size
        columns = (0.618034 * index + 0.414214 * self.offset) % 1 * width
        return rows.astype(np.int64), columns.astype(np.int64)


_SAMPLINGS = {
    "lean": Sampling(fewest_samples=1, tail=256, table_entries=256),
    "thorough": Sampling(fewest_samples=_MOST_SAMPLES, tail=1024, table_entries=1024),
}
