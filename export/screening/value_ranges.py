"""Detects a wrong value range or channel order. The gate cannot: it feeds and clips the reference the same way."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

import weather
from export.parity.reference import explained
from export.screening.trial_runs import SMALL, runs_at
from export.sources.adapter import Adapted
from export.sources.conventions import ChannelOrder, Conventions
from networks import restore_frame
from onnx_graphs import as_image
from runtime.bundle.parity import psnr
from runtime.errors import FairweatherError, ModelError
from runtime.frames import Size, enlarge

logger = logging.getLogger("fairweather.export")

_RANGES = ((0, 1), (-1, 1), (0, 255))
#: A model plainly restores a built-in frame if it gains this much PSNR on it, in dB.
_PLAINLY = 3
#: Any restorer overshoots black and white a little. A result is out of range if more than `_SHARE_OUTSIDE` of its
#: values overshoot by more than `_FAR_OUTSIDE` of the range.
_SHARE_OUTSIDE, _FAR_OUTSIDE = 0.03, 0.25
#: Such a result is refused if it is the picture in another range: each channel correlates with the input's by more
#: than `_CORRELATION`, and either its contrast is over `_STRETCHED` times the input's, or over `_CENTRED` of its values
#: are below black. Any other result that is out of range, such as that of untrained weights, only gets a warning.
_CORRELATION, _STRETCHED, _CENTRED = 0.7, 1.5, 0.3


def check_value_ranges(network: Adapted, size: Size, stated: Collection[str]) -> None:
    """`size` is one at which the model runs, and `stated` names the options that the user gave."""
    if runs_at(network, SMALL):
        size = SMALL
    scenes = weather.ordinary_scenes(*size)
    given = network.conventions
    better, lead = _better_conventions(network, scenes) or (None, 0)
    # A user who has stated every option that we would change gets a warning in place of a refusal.
    insists = better is not None and all(name in stated for name in given.changes_for(better))
    refusals = []
    clipping = _clipped_result(network, scenes, is_meant=insists or "output_range" in stated)
    if clipping:
        refusals.append(clipping)
    if better is not None:
        finding = (
            f"as {given}, the model does not restore the built-in frames. With {given.options_for(better)} it does, "
            f"and is {lead:.1f} dB better on average"
        )
        if insists:
            logger.warning(f"Building as you ask, but {finding}")
        else:
            refusals.append(f"{finding}. Give that; or, to build it as it is, {better.options_for(given)}")
    if refusals:  # A wrong input range can look like a wrong output range, so both findings are given.
        raise ModelError("\nOr: ".join(refusals))


def _better_conventions(network: Adapted, scenes: Sequence[weather.Scene]) -> tuple[Conventions, float] | None:
    """Conventions that restore the built-in frames where the given ones do not, and their mean lead in dB."""

    def gains(conventions: Conventions) -> list[float]:
        found = []
        for scene in scenes:
            assert scene.clean is not None
            with explained(scene.frame):
                restored = restore_frame(Adapted(network.wrapped, conventions), scene.frame)
            clean = enlarge(scene.clean, len(restored) // len(scene.frame))
            found.append(psnr(restored, clean) - psnr(scene.frame, scene.clean))
        return found

    given = network.conventions
    own = gains(given)
    if np.mean(own) > 0 and max(own) >= _PLAINLY:
        return None
    better = {}
    for other in _usual_conventions(given):
        with suppress(FairweatherError):
            found = gains(other)
            leads = np.subtract(found, own)
            if max(found) >= _PLAINLY and leads.max() >= _PLAINLY and leads.mean() > 0:
                better[other] = leads.mean()
    return max(better.items(), key=lambda item: item[1], default=None)


def _usual_conventions(given: Conventions) -> list[Conventions]:
    orders: tuple[ChannelOrder, ...] = ("luma",) if given.channel_order == "luma" else ("rgb", "bgr")
    usual = [replace(given, value_range=values, channel_order=order) for values, order in product(_RANGES, orders)]
    return [other for other in usual if other != given]


def _clipped_result(network: Adapted, scenes: Sequence[weather.Scene], is_meant: bool) -> str | None:
    """A refusal, if clipping to black and white would ruin the result."""
    taken, results = _unclipped(network, scenes)
    outside = np.mean((results < -_FAR_OUTSIDE) | (results > 1 + _FAR_OUTSIDE))
    if outside <= _SHARE_OUTSIDE:
        return None
    black, white = network.conventions.result_range
    low, high = black + (white - black) * np.percentile(results, [0.1, 99.9])
    finding = (
        f"the model's result runs from {low:.3g} to {high:.3g}, and {outside:.0%} of it is far outside "
        f"{black:g} to {white:g}, to which a bundle clips it"
    )
    with np.errstate(invalid="ignore", divide="ignore"):  # A channel may be flat.
        correlation = np.min([np.corrcoef(before, after)[0, 1] for before, after in zip(taken, results, strict=True)])
    is_stretched = all(results.std(1) > _STRETCHED * taken.std(1))
    is_centred = np.mean(results < 0) > _CENTRED
    is_rescaled = correlation > _CORRELATION and (is_stretched or is_centred)
    if is_meant or not is_rescaled:
        logger.warning(f"Look at a restored frame: {finding}")
        return None
    return (
        f"{finding}. Give the values of its black and white, such as --output-range -1 1. If it normalises each "
        f"channel for a detector, take that step out. To build it as it is, give --output-range {black:g} {white:g}"
    )


def _unclipped(network: Adapted, scenes: Sequence[weather.Scene]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The frames and the results, with 0 for black and 1 for white: a row for each channel."""
    taken, results = [], []
    for scene in scenes:
        image = torch.from_numpy(as_image(scene.frame)["image"])
        with explained(scene.frame), torch.inference_mode():
            result = network(image)
        scale = result.shape[2] // image.shape[2]
        taken.append(image[0].flatten(1))
        results.append(result[0, :, ::scale, ::scale].flatten(1))
    return torch.cat(taken, 1).numpy(), torch.cat(results, 1).numpy()
