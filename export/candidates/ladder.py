"""What a build tries next when the gate refuses a graph. The first rung is the fastest, and each is more careful."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from export.parity.gate import Refusal
from runtime.bundle.choices import EXACT, Lowering

#: What stays in FP32 beyond the usual: nothing, the first block that diverges, or this share of the arithmetic.
MoreFp32 = Literal["nothing", "suspect"] | float
_MORE_FP32: tuple[MoreFp32, ...] = ("nothing", "suspect", 0.1, 0.25, 0.5)


@dataclass(frozen=True)
class Rung:
    lowering: Lowering
    more_fp32: MoreFp32 = "nothing"


@dataclass(frozen=True)
class Leeway:
    """What the request and the network let a build change."""

    shuffling_ties: bool
    #: Whether it may leave the coarse lowering, and sort whole rows and columns.
    whole_rows: bool = False
    more_samples: bool = False
    exact_sorts: bool = False
    more_fp32: bool = False


def next_rung(refused: Rung, refusal: Refusal, leeway: Leeway) -> Rung | None:
    """The rung to try after this refusal, or None when nothing is left.

    Shuffled ties cost time, so every step starts without them: a graph has them only if it fails without.
    """
    lowering = refused.lowering
    if leeway.shuffling_ties and refusal.is_on_ties and not lowering.shuffles_ties:
        return replace(refused, lowering=lowering.but(shuffles_ties=True))
    lowering = lowering.but(shuffles_ties=False)
    if lowering.coarse and leeway.whole_rows:
        return replace(refused, lowering=lowering.but(coarse=False))
    if lowering.samples == "lean" and leeway.more_samples:
        return replace(refused, lowering=lowering.but(samples="thorough"))
    if lowering.samples and leeway.exact_sorts:
        return replace(refused, lowering=EXACT)
    if leeway.more_fp32 and refused.more_fp32 != _MORE_FP32[-1]:
        return Rung(lowering, _MORE_FP32[_MORE_FP32.index(refused.more_fp32) + 1])
    return None


def describe_step(refused: Rung, following: Rung) -> str:
    if following.lowering.shuffles_ties:
        return "Shuffling ties before each sort"
    if refused.lowering.coarse and not following.lowering.coarse:
        return "Sorting whole rows and columns"
    if following.more_fp32 == refused.more_fp32:
        return "Taking thorough samples" if following.lowering.samples else "Taking the exact lowering"
    if isinstance(following.more_fp32, float):
        return f"Keeping the first {following.more_fp32:.0%} of the arithmetic in FP32"
    return "Keeping the first block that diverges in FP32"


def more_careful(lowering: Lowering, leeway: Leeway) -> Lowering:
    """The lowering that the careful fallback tries first, when the fastest graph has passed with this one.

    The fallback's margin matters more than its speed. So if it needs a new export anyway, its ties are shuffled too.
    """
    if lowering.coarse:
        return Lowering("thorough", shuffles_ties=True)
    if lowering.samples is None or (lowering.samples == "thorough" and not leeway.exact_sorts):
        return lowering
    return Lowering("thorough" if lowering.samples == "lean" else None, shuffles_ties=True)
