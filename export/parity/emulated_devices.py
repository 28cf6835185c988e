"""The ways in which correct devices differ from one another, emulated on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import onnx_ir as ir

from calibration.fp16.accumulators import Accumulator
from calibration.fp16.emulation import round_every_half
from export.parity.sort_noise import HalfKeySorts, Ties


@dataclass(frozen=True)
class EmulatedDevice:
    #: With none, layers sum in FP32.
    accumulator: Accumulator | None = None
    #: Whether its fused kernels skip the roundings between their operators.
    fuses: bool = False
    ties: Ties = "in order"
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.accumulator or 'FP32 sums'}, {'fused' if self.fuses else 'unfused'}, ties {self.ties}"

    def emulating(self, model: ir.Model) -> ir.Model:
        """A graph that gives, in ONNX Runtime on the CPU, what this device would give for `model`."""
        if self.ties != "in order":
            model = HalfKeySorts(self.ties, self.seed).reorder_ties(model.clone(), rounds_keys=False)
        return round_every_half(model, self.accumulator, self.fuses)


def emulated_devices(count: int, first_seed: int = 0) -> list[EmulatedDevice]:
    """Any 30 devices in a row hold each combination once, and neighbours differ in all three ways."""
    half_sums = [Accumulator(channels, taps_inside) for channels, taps_inside in product((8, 16), (True, False))]
    accumulators = [*half_sums, None]
    ties: tuple[Ties, ...] = ("reversed", "shuffled", "in order")
    return [EmulatedDevice(accumulators[i % 5], i % 2 == 1, ties[i % 3], first_seed + i) for i in range(count)]
