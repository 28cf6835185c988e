"""A user's own model, made to take and give RGB in [0, 1], as NCHW, at any size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from export.sources.conventions import Conventions
from export.sources.wrapper import Wrapper
from networks.base import pad_to
from runtime.errors import ModelError
from runtime.frames import LARGEST_SCALE

_Result = TypeVar("_Result")


class Adapted(Wrapper):
    def __init__(self, network: nn.Module, conventions: Conventions) -> None:
        super().__init__(network)
        self.conventions, self.training = conventions, False

    def forward(self, image: Tensor) -> Tensor:
        order = self.conventions.channel_order
        if order == "rgb":
            return self._run(image)
        if order == "bgr":
            return self._run(image[:, [2, 1, 0]])[:, [2, 1, 0]]
        luma = 0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
        restored, colour = self._run(luma), image - luma
        if restored.shape != luma.shape:
            colour = F.interpolate(colour, restored.shape[2:], mode="bilinear")
        return restored + colour

    def _run(self, image: Tensor) -> Tensor:
        """Pads and scales the image, runs the model in its own layout, and undoes all that on the result."""
        padded = pad_to(image, self.conventions.size_multiple)
        black, white = self.conventions.value_range
        # The model always gets a tensor of its own, since it may work in place.
        taken = padded * (white - black) + black if (black, white) != (0, 1) else padded.clone()
        is_nhwc = self.conventions.layout == "nhwc"
        if is_nhwc:
            taken = taken.permute(0, 2, 3, 1)
        result = _picture_in(self.wrapped(taken), self.conventions.output)
        if is_nhwc and result.ndim == 4:
            result = result.permute(0, 3, 1, 2)
        scale = _scale_of(result, padded)
        result = result[..., : scale * image.shape[2], : scale * image.shape[3]]
        black, white = self.conventions.result_range
        return (result - black) / (white - black) if (black, white) != (0, 1) else result


def chosen_output(results: Sequence[_Result], output: int | None, described: Sequence[str]) -> _Result:
    if output is None and len(results) == 1:
        return results[0]
    if output is None or not -len(results) <= output < len(results):
        listed = "; ".join(f"{number}: {text}" for number, text in enumerate(described))
        raise ModelError(f"the model gives {len(results)} results ({listed}). Choose the picture with --output N")
    return results[output]


def _flattened(result: object) -> list[object]:
    """The leaves of nested lists, tuples and mappings."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if not isinstance(result, list | tuple):
        return [result]
    return [leaf for part in result for leaf in _flattened(part)]


def _picture_in(result: object, output: int | None) -> Tensor:
    results = _flattened(result)
    described = [str(list(leaf.shape)) if isinstance(leaf, Tensor) else type(leaf).__name__ for leaf in results]
    picture = chosen_output(results, output, described)
    if not isinstance(picture, Tensor):
        raise ModelError(f"the model must give a picture as a tensor, not a {type(picture).__name__}")
    return picture


def _scale_of(result: Tensor, image: Tensor) -> int:
    """How many times larger than the image the result is, along each side."""
    given, taken = tuple(map(int, result.shape)), tuple(map(int, image.shape))
    for scale in range(1, LARGEST_SCALE + 1):
        if given == (*taken[:2], scale * taken[2], scale * taken[3]):
            return scale
    is_smaller = len(given) == 4 and given[:2] == taken[:2] and given[2:] < taken[2:]
    cause = "it trims the borders" if is_smaller else f"that is not the picture at 1 to {LARGEST_SCALE} times its size"
    raise ModelError(f"the model turns {list(taken)} into {list(given)}: {cause}")
