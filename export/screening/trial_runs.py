"""Running a user's own model at the frame's size. If it fails, only options seen to work are suggested."""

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
#: Every size multiple that a model is likely to need divides one of these sides.
_ROUND_SIDES = (256, 336, 400, 448, 480, 512, 576, 640, 768)
#: The prime factors of those sides.
_PRIMES = (2, 3, 5, 7)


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
    """Raises if the model does not run at this size. The message names any options with which it does."""
    try:
        run_on_noise(network, size)
    except ModelError as error:
        if not isinstance(network, Adapted):
            raise
        working = _working_conventions(network, size)
        if working:
            raise ModelError(f"{error}\nIt runs with {network.conventions.options_for(working)}") from error
        raise


def _working_conventions(network: Adapted, size: Size) -> Conventions | None:
    """Another channel order, layout or size multiple with which the model runs at this size."""
    given = network.conventions
    arrangements = list(dict.fromkeys(product((given.channel_order, "luma", "rgb"), (given.layout, "nhwc"))))
    if isinstance(network.wrapped, OnnxNetwork):  # A file's input shape has already decided both.
        arrangements = arrangements[:1]
    for order, layout in arrangements:
        unpadded = replace(given, channel_order=order, layout=layout, size_multiple=1)
        multiple = _least_multiple(Adapted(network.wrapped, unpadded))
        if multiple is None:
            continue
        given_is_enough = given.size_multiple % multiple == 0
        other = replace(unpadded, size_multiple=given.size_multiple if given_is_enough else multiple)
        if other != given and runs_at(Adapted(network.wrapped, other), size):
            return other
    return None


def _least_multiple(network: nn.Module) -> int | None:
    """The least number that the model's sides must be a multiple of.

    A model that runs at side s also runs at s + m exactly when m is such a multiple. So start from m = s, and divide
    out each prime factor for as long as the model still runs.
    """
    side = next((side for side in _ROUND_SIDES if runs_at(network, Size(side, side))), None)
    if side is None:
        return None
    multiple = side
    for prime in _PRIMES:
        while multiple % prime == 0 and runs_at(network, Size(side + multiple // prime, side + multiple // prime)):
            multiple //= prime
    return multiple if multiple <= LARGEST_MULTIPLE else None
