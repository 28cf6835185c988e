"""Running a user's own model at the frame's size, to name what is wrong and only an option that would help."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np
from torch import nn

from export.parity.reference import explained
from export.sources.adapter import Adapted
from export.sources.conventions import LARGEST_MULTIPLE, Conventions
from export.sources.onnx_network import OnnxNetwork
from networks import restore_frame
from runtime.errors import FairweatherError, ModelError
from runtime.frames import Frame, Size

#: Large enough for most checks, and quick.
SMALL = Size(192, 128)
#: Every multiple that a model is likely to need divides one of these sides. Their prime factors follow.
_ROUND_SIDES, _PRIMES = (256, 336, 400, 448, 480, 512, 576, 640, 768), (2, 3, 5, 7)


def noise_frame(size: Size) -> Frame:
    """A frame of random pixels, the same every time."""
    return np.random.default_rng(0).integers(256, size=(size.height, size.width, 3), dtype=np.uint8)


def run_on_noise(network: nn.Module, size: Size) -> Frame:
    frame = noise_frame(size)
    with explained(frame):
        return restore_frame(network, frame)


def runs_at(network: nn.Module, size: Size) -> bool:
    try:
        run_on_noise(network, size)
    except FairweatherError:
        return False
    return True


def try_size(network: nn.Module, size: Size) -> None:
    """Raises if it does not run at this size, with the options under which it does."""
    try:
        run_on_noise(network, size)
    except ModelError as error:
        if isinstance(network, Adapted) and (working := _working_conventions(network, size)):
            raise ModelError(f"{error}\nIt runs with {network.conventions.options_for(working)}") from error
        raise


def _working_conventions(network: Adapted, size: Size) -> Conventions | None:
    given = network.conventions
    arrangements = list(dict.fromkeys(product((given.channel_order, "luma", "rgb"), (given.layout, "nhwc"))))
    if isinstance(network.wrapped, OnnxNetwork):  # Its shape has settled these.
        arrangements = arrangements[:1]
    for order, layout in arrangements:
        unpadded = replace(given, channel_order=order, layout=layout, size_multiple=1)
        multiple = _least_multiple(Adapted(network.wrapped, unpadded))
        if multiple is None:
            continue
        other = replace(unpadded, size_multiple=multiple if given.size_multiple % multiple else given.size_multiple)
        if other != given and runs_at(Adapted(network.wrapped, other), size):
            return other
    return None


def _least_multiple(network: nn.Module) -> int | None:
    """If it runs at a side s, then it runs at s + m just when m is a multiple of what it needs."""
    side = next((side for side in _ROUND_SIDES if runs_at(network, Size(side, side))), None)
    if side is None:
        return None
    multiple = side
    for prime in _PRIMES:
        while multiple % prime == 0 and runs_at(network, Size(side + multiple // prime, side + multiple // prime)):
            multiple //= prime
    return multiple if multiple <= LARGEST_MULTIPLE else None
