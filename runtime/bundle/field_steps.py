"""The small graphs that fit and apply a field: their tensors, their files and their goldens. See docs/video.md."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runtime.bundle.formats import Formats
from runtime.frames import Frame, Size

StepName = Literal["measure", "carry", "adjust", "hide", "reveal"]
#: Each step's inputs, and then its one output.
STEPS: dict[StepName, tuple[tuple[str, ...], str]] = {
    "measure": (("frame", "restored"), "moments"),
    "carry": (("frame", "field"), "result"),
    "adjust": (("frame", "restored", "own_field", "field"), "result"),
    "hide": (("frame", "sources"), "hidden"),
    "reveal": (("frame", "restored", "mask"), "result"),
}
#: Along a frame's longer side. A finer grid explains no more of later frames, and can leave halos behind moving things.
_TILES = 16
#: A golden keeps one value in so many of a picture. It is prime, so they fall on every channel and column.
_GOLDEN_STRIDE = 61


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: DTypeLike

    def empty(self) -> NDArray[Any]:
        return np.empty(self.shape, self.dtype)


@dataclass(frozen=True)
class Layout:
    """The frames and results of a bundle at one of its sizes."""

    formats: Formats
    size: Size
    scale: int = 1

    @property
    def result_size(self) -> Size:
        return self.size.times(self.scale)

    @property
    def grid(self) -> Size:
        """The field's tiles, across and down."""
        return Size(*(max(1, round(_TILES * side / max(self.size))) for side in self.size))

    def tensor(self, name: str) -> Tensor:
        frame_shape, result_shape = self.formats.input_shape(self.size), self.formats.output_shape(self.result_size)
        tiles = 3, self.grid.height, self.grid.width
        return {
            "frame": Tensor(frame_shape, np.uint8),
            "hidden": Tensor(frame_shape, np.uint8),
            "sources": Tensor(frame_shape, np.int32),
            "restored": Tensor(result_shape, self.formats.output_dtype),
            "result": Tensor(result_shape, self.formats.output_dtype),
            "mask": Tensor(result_shape, np.uint8),
            "moments": Tensor((4, *tiles), np.float32),
            "field": Tensor((2, *tiles), np.float32),
            "own_field": Tensor((2, *tiles), np.float32),
        }[name]


def step_file(size: Size, step: StepName) -> str:
    return f"{size}.field-{step}.onnx"


def step_goldens_file(size: Size) -> str:
    return f"{size}.field-goldens.npz"


def golden_inputs(layout: Layout, step: StepName, frame: Frame, reference: Frame) -> dict[str, NDArray[Any]]:
    """From the bundle's first golden. Stored goldens depend on these values, so they must never change."""

    def counting(name: str) -> NDArray[np.int32]:
        shape = layout.tensor(name).shape
        return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)

    def field(phase: float) -> NDArray[np.float32]:
        gain, offset = np.sin(counting("field") + phase)
        return np.stack([0.5 * gain, 40 * offset]).astype(np.float32)

    makers = {
        "frame": lambda: frame,
        "restored": lambda: layout.formats.rgb_to_output(reference),
        "field": lambda: field(0),
        "own_field": lambda: field(1),
        "sources": lambda: counting("sources")[::-1].copy(),
        "mask": lambda: (counting("mask") % 3 == 0).astype(np.uint8),
    }
    return {name: makers[name]() for name in STEPS[step][0]}


def golden_sample(step: StepName, output: NDArray[Any]) -> NDArray[np.float32]:
    """What a golden keeps of a step's output, in levels."""
    if step == "measure":  # The last two moments are products of levels.
        return (output / np.array([1, 1, 255, 255]).reshape(4, 1, 1, 1)).astype(np.float32).ravel()
    white = 1 if output.dtype == np.uint8 else 255
    return white * output.ravel()[::_GOLDEN_STRIDE].astype(np.float32)
