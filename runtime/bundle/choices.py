"""The choices that a build makes, as a manifest records them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

Precision = Literal["fp32", "fp16", "int8"]
Sort = Literal["coarse", "sampled", "exact"]
#: Which of the two TensorRTs.
Flavour = Literal["classic", "rtx"]


@dataclass(frozen=True)
class Lowering:
    """How histogram attention's sorts are replaced. docs/lowerings.md describes each choice."""

    #: Which samples stand in for a large map. With none, every map is sorted whole.
    samples: Literal["lean", "thorough"] | None = None
    #: Moves the samples to other pixels, so that a sound setting can be told from a lucky one.
    sample_offset: int = 0
    #: Whether the pixels are shuffled before each whole-map sort, so that ties do not keep their order.
    shuffles_ties: bool = False
    #: Whether a large map's row and column sorts take only a lattice of its pixels.
    coarse: bool = False

    @property
    def sort(self) -> Sort:
        return "coarse" if self.coarse else "sampled" if self.samples else "exact"

    def but(self, **changes: Any) -> Lowering:
        return replace(self, **changes)

    def __str__(self) -> str:
        samples = f"{self.samples} samples" if self.samples else "exact sorts"
        return "coarse rows and columns, " * self.coarse + samples + ", shuffled ties" * self.shuffles_ties


EXACT, LEAN, THOROUGH = Lowering(), Lowering("lean"), Lowering("thorough")
COARSE = LEAN.but(coarse=True)
#: The fastest lowering of each kind.
LOWERINGS: dict[str, Lowering] = {lowering.sort: lowering for lowering in (COARSE, LEAN, EXACT)}
