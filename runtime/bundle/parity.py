"""How far a frame is from the reference's, and how far it may be. docs/parity.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runtime.frames import Frame

Measures = dict[str, float]
#: Left, top, width and height, in pixels.
Box = tuple[int, int, int, int]

#: The PSNR of an exact match. It stands for infinity, which JSON lacks.
PERFECT_DB = 100.0
#: An error of one level at every pixel. On a flat frame, the least difference can round every pixel the other way.
_ONE_LEVEL_DB = 48.0
#: Where PyTorch is farther than this from itself, a wrong result and a right one look alike.
BLIND_BELOW_DB = 25.0


@dataclass(frozen=True)
class Measure:
    """One way of comparing two frames, and the margin that a graph has over the reference's own noise in it."""

    title: str
    unit: str
    #: How much worse than the noise floor a graph may be: by this many of the unit, after this factor.
    margin: float
    factor: float = 1
    #: No budget is stricter than this, however quiet the reference is.
    strictest: float = 0
    #: What a device is allowed beyond the gate's budget, in the unit. docs/parity.md gives the rule and its figures.
    allowance: float = 0

    @property
    def higher_is_better(self) -> bool:
        return self.unit == "dB"

    def budget(self, floor: float) -> float:
        if self.higher_is_better:
            return min(floor - self.margin, self.strictest)
        return max(self.factor * floor + self.margin, self.strictest)


MEASURES = {
    "psnr": Measure("PSNR", "dB", margin=1, strictest=49, allowance=3),
    "pooled_psnr": Measure("PSNR of the 8x8-averaged error", "dB", margin=2, strictest=53, allowance=3),
    "worst_tile_psnr": Measure("PSNR of the worst 32x32 tile", "dB", margin=3, strictest=42, allowance=3),
    "largest_pooled_error": Measure(
        "largest 8x8-averaged error", "levels", margin=0, factor=2.5, strictest=3, allowance=1
    ),
    "colour_shift": Measure("largest mean error of a colour channel", "levels", margin=1, allowance=0.5),
    "object_error": Measure("mean error over the small objects", "levels", margin=2, allowance=0.5),
}


def _decibels(mean_square: float) -> float:
    return min(PERFECT_DB, 10 * math.log10(255**2 / mean_square)) if mean_square else PERFECT_DB


def psnr(frame: NDArray[np.number], reference: NDArray[np.number]) -> float:
    return _decibels(float(np.square(frame.astype(np.float32) - reference).mean(dtype=np.float64)))


def _pool(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Means of 8x8 cells. The last row and column of cells end at the edge, so every pixel is in a whole cell."""
    for _ in range(2):
        side = min(8, len(values))
        whole = values[: len(values) // side * side].reshape(-1, side, *values.shape[1:]).mean(axis=1)
        if len(values) % side:
            whole = np.concatenate([whole, values[-side:].mean(axis=0, keepdims=True)])
        values = whole.swapaxes(0, 1)
    return values


def measure(frame: Frame, reference: Frame, objects: Sequence[Box] = ()) -> Measures:
    error = frame.astype(np.float32) - reference
    pooled, pooled_square = _pool(error), _pool(np.square(error)).mean(axis=2)
    tile = (min(4, pooled.shape[0]), min(4, pooled.shape[1]))
    tiles = np.lib.stride_tricks.sliding_window_view(pooled_square, tile).mean(axis=(2, 3))
    measures = {
        "psnr": psnr(frame, reference),
        "pooled_psnr": _decibels(float(np.square(pooled).mean())),
        "worst_tile_psnr": _decibels(float(tiles.max())),
        "largest_pooled_error": float(np.abs(pooled).max()),
        "colour_shift": float(np.abs(error.mean(axis=(0, 1), dtype=np.float64)).max()),
    }
    if objects:
        inside = np.concatenate([error[y : y + height, x : x + width].ravel() for x, y, width, height in objects])
        measures["object_error"] = float(np.abs(inside).mean())
    return {name: round(value, 3) for name, value in measures.items()}


def enlarge_boxes(boxes: Sequence[Box], scale: int) -> tuple[Box, ...]:
    return tuple((scale * x, scale * y, scale * width, scale * height) for x, y, width, height in boxes)


def worst(runs: Iterable[Mapping[str, float]]) -> Measures:
    runs = list(runs)
    return {name: (min if MEASURES[name].higher_is_better else max)(run[name] for run in runs) for name in runs[0]}


def budget_for(floor: Mapping[str, float]) -> Measures:
    """What an FP32 or FP16 graph must meet, given how far the reference is from itself."""
    return {name: round(MEASURES[name].budget(value), 3) for name, value in floor.items()}


def device_budget(budget: Mapping[str, float], share: float = 1) -> Measures:
    """What a device must meet on a frame that has this budget in the gate: that, and a share of the allowance."""

    def widened(kind: Measure, limit: float) -> float:
        if kind.higher_is_better:
            return min(limit - share * kind.allowance, _ONE_LEVEL_DB)
        return limit + share * kind.allowance

    return {name: round(widened(MEASURES[name], limit), 3) for name, limit in budget.items()}


def room_in(result: Mapping[str, float], budget: Mapping[str, float]) -> float:
    """By how many decibels the error could grow before it broke the budget in some measure."""

    def room(name: str) -> float:
        if MEASURES[name].higher_is_better:
            return result[name] - budget[name]
        return 20 * math.log10(max(budget[name], 1e-3) / max(result[name], 1e-3))

    return min(map(room, budget))


def breaches(frame_name: str, result: Mapping[str, float], budget: Mapping[str, float]) -> list[str]:
    """A sentence for each measure that is outside its budget."""
    found = []
    for name, limit in budget.items():
        kind, value = MEASURES[name], result[name]
        if not (value >= limit if kind.higher_is_better else value <= limit):
            bound = "at least" if kind.higher_is_better else "at most"
            found.append(
                f"frame '{frame_name}': {kind.title} is {value:.2f} {kind.unit}; it must be {bound} {limit:.2f}"
            )
    return found
