"""Running a user's own model before the long work, to name what is wrong and only an option that would help."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
from torch import nn

import weather
from export.parity.reference import explained
from export.sources.adapter import Adapted
from export.sources.conventions import Conventions
from export.sources.onnx_network import OnnxNetwork
from networks import restore_frame
from runtime.bundle.parity import psnr
from runtime.errors import FairweatherError, ModelError
from runtime.frames import Frame, Size, enlarge

logger = logging.getLogger("fairweather.export")

_MULTIPLES = (2, 4, 8, 12, 16, 24, 28, 32, 48, 56, 64, 128, 256)
_RANGES = ((0, 1), (-1, 1), (0, 255))
_SMALL = Size(192, 128)
#: In dB. Conventions plainly restore if they gain this on a built-in frame.
_PLAINLY = 3


def _run(network: nn.Module, frame: Frame) -> Frame:
    with explained(frame):
        return restore_frame(network, frame)


def run_on_noise(network: nn.Module, size: Size) -> Frame:
    """The same noise every time."""
    return _run(network, np.random.default_rng(0).integers(256, size=(size.height, size.width, 3), dtype=np.uint8))


def try_size(network: nn.Module, size: Size) -> None:
    """That it runs at this size, and gives the same twice."""
    try:
        first = run_on_noise(network, size)
    except ModelError as error:
        if isinstance(network, Adapted) and (working := _working_conventions(network, size)):
            raise ModelError(f"{error}\nIt runs with {network.conventions.options_for(working)}") from error
        raise
    if np.abs(run_on_noise(network, size).astype(int) - first).max() > 1:
        raise ModelError(
            "the model is random, or keeps a state between frames: two runs on one frame differ, so no engine could be "
            "shown to match it. Switch its noise or dropout off"
        )


def _working_conventions(network: Adapted, size: Size) -> Conventions | None:
    def runs(conventions: Conventions, size: Size) -> bool:
        with suppress(FairweatherError):
            return run_on_noise(Adapted(network.wrapped, conventions), size) is not None
        return False

    def others() -> Iterator[Conventions]:
        orders, layouts = (given.channel_order, "luma", "rgb"), (given.layout, "nhwc")
        arrangements = list(dict.fromkeys(product(orders, layouts)))
        for order, layout in arrangements[:1] if is_file else arrangements:
            other = replace(given, channel_order=order, layout=layout)  # type: ignore[arg-type]
            # A side of 256 suits nearly any model, and most faults show on it at little cost.
            if runs(other, Size(256, 256)) or runs(other, Size(336, 336)):
                yield from (replace(other, size_multiple=n) for n in (given.size_multiple, *_MULTIPLES))

    given, is_file = network.conventions, isinstance(network.wrapped, OnnxNetwork)

    def suits_any_size(x: Conventions) -> bool:
        odd = x.size_multiple * (math.ceil(64 / x.size_multiple) | 1)
        return runs(x, Size(odd, odd + 2 * x.size_multiple))

    return next((x for x in others() if x != given and suits_any_size(x) and runs(x, size)), None)


def check_conventions(network: Adapted, fixed_size: Size | None, stated: Collection[str]) -> None:
    """The gate gives the reference the same input, so only the picture can show a wrong range or order of channels."""
    given, scenes = network.conventions, weather.ordinary_scenes(*fixed_size or _SMALL)

    def gains(conventions: Conventions) -> list[float]:
        found = []
        for scene in scenes:
            assert scene.clean is not None
            restored = _run(Adapted(network.wrapped, conventions), scene.frame)
            clean = enlarge(scene.clean, len(restored) // len(scene.frame))
            found.append(psnr(restored, clean) - psnr(scene.frame, scene.clean))
        return found

    orders = ("luma",) if given.channel_order == "luma" else ("rgb", "bgr")
    others = (replace(given, value_range=x, channel_order=order) for x in _RANGES for order in orders)  # type: ignore[arg-type]
    try:
        if np.mean(own := gains(given)) > 0 and max(own) >= _PLAINLY:
            return
    except FairweatherError:  # It takes only some sizes.
        return
    better = {}
    for other in (x for x in others if x != given):
        with suppress(FairweatherError):
            leads = np.subtract(found := gains(other), own)
            if max(found) >= _PLAINLY and leads.max() >= _PLAINLY and leads.mean() > 0:
                better[other] = leads.mean()
    if not better:
        return
    best = max(better, key=better.__getitem__)
    finding = (
        f"as {given}, the model does not restore the built-in frames. With {given.options_for(best)} it does, "
        f"and is {better[best]:.1f} dB better on average"
    )
    if all(name in stated for name in ("value_range", "channel_order") if getattr(best, name) != getattr(given, name)):
        return logger.warning(f"Building as you ask, but {finding}")
    raise ModelError(f"{finding}. Give that; or, to build it as it is, {best.options_for(given)}")
