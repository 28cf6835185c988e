"""Which pixels the sampled lowering reads. The choice is made block by block, from the size of the map."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from export.columnsort import LONGEST_SORT

Places = NDArray[np.int64]

_MOST_SAMPLES = 4
#: On a large map, further samples cost next to nothing.
_PIXELS_A_SAMPLE = 20 * LONGEST_SORT


@dataclass(frozen=True)
class Sampling:
    name: str
    #: The fewest samples. Each is one native sort; more heads cut it into smaller bins, and so need more of them.
    fewest_samples: int
    #: How many of each channel's lowest values, and of its highest, are computed exactly.
    tail: int
    table_entries: int
    #: Turns the lattice, so that a sound setting can be told from a lucky one.
    offset: int = 0

    def samples(self, pixels: int, heads: int) -> int:
        """0 where the map is too small: there a sample saves little, and the tone curve is a poor model."""
        wanted = max(self.fewest_samples, math.ceil(heads / 2), pixels // _PIXELS_A_SAMPLE)
        samples = min(wanted, _MOST_SAMPLES)
        return samples if pixels > min(3 * samples, _MOST_SAMPLES) * LONGEST_SORT else 0

    def pixels(self, height: int, width: int, heads: int) -> tuple[Places, Places]:
        """Rows and columns, each [samples, count], on a golden-ratio lattice: a regular stride would alias."""
        count = LONGEST_SORT // heads * heads
        i = np.arange(self.samples(height * width, heads) * count).reshape(count, -1).T
        across = (0.618034 * i + 0.414214 * self.offset) % 1
        return ((i + 0.5) * height / i.size).astype(np.int64), (across * width).astype(np.int64)


LEAN = Sampling("lean", fewest_samples=1, tail=256, table_entries=256)
THOROUGH = Sampling("thorough", fewest_samples=_MOST_SAMPLES, tail=1024, table_entries=1024)
#: The fastest first: a build takes the first that passes the gate.
SAMPLINGS = {sampling.name: sampling for sampling in (LEAN, THOROUGH)}
