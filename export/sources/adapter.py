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
        (black, white), is_nhwc = self.conventions.value_range, self.conventions.layout == "nhwc"
        scales, padded = (black, white) != (0, 1), pad_to(image, self.conventions.size_multiple)
        x = padded * (white - black) + black if scales else padded.clone()  # A copy: it may work in place.
        result = _picture_in(self.wrapped(x.permute(0, 2, 3, 1) if is_nhwc else x), self.conventions.output)
        result = result.permute(0, 3, 1, 2) if is_nhwc and result.ndim == 4 else result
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
    parts = list(result.values()) if isinstance(result, Mapping) else result
    return [leaf for part in parts for leaf in _flattened(part)] if isinstance(parts, list | tuple) else [result]


def _picture_in(result: object, output: int | None) -> Tensor:
    results = _flattened(result)
    described = [str(list(x.shape)) if isinstance(x, Tensor) else type(x).__name__ for x in results]
    if not isinstance(picture := chosen_output(results, output, described), Tensor):
        raise ModelError(f"the model must give a picture as a tensor, not a {type(picture).__name__}")
    return picture


def _scale_of(result: Tensor, image: Tensor) -> int:
    given, taken = (tuple(map(int, x.shape)) for x in (result, image))
    for scale in range(1, LARGEST_SCALE + 1):
        if given == (*taken[:2], scale * taken[2], scale * taken[3]):
            return scale
    is_smaller = len(given) == 4 and given[:2] == taken[:2] and given[2:] < taken[2:]
    cause = "it trims the borders" if is_smaller else f"that is not the picture at 1 to {LARGEST_SCALE} times its size"
    raise ModelError(f"the model turns {list(taken)} into {list(given)}: {cause}")
