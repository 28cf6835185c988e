"""Trying a plan on a few small frames, by the gate's own rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from calibration.fp16.emulation import round_every_half
from calibration.int8.budget import Int8Budget
from calibration.int8.quantise import quantise
from calibration.plan import Plan
from onnx_graphs import as_image, open_session
from runtime.bundle import parity
from runtime.frames import Frame, to_frame


@dataclass(frozen=True)
class Probe:
    """A frame that plans are tried on."""

    frame: Frame
    #: PyTorch's result and its noise floor, as in the gate.
    reference: Frame
    floor: parity.Measures
    #: Only where the user gave ground truth.
    clean: Frame | None = None
    objects: Sequence[parity.Box] = ()
    hard: bool = False
    #: Whether it is in made-up fog, worse than the camera's. The worst such frame is chance, and is not counted.
    extreme: bool = False


@dataclass(frozen=True)
class Outcome:
    #: The smallest budget in dB that the plan would meet: on each frame, and in all.
    frame_losses: list[float]
    loss: float
    #: The mean PSNR against PyTorch, on the frames that are not hard.
    psnr: float


def _run(model: ir.Model, probes: Sequence[Probe]) -> list[NDArray[np.float32]]:
    session = open_session(model)
    results = (session.run(None, as_image(probe.frame))[0][0].transpose(1, 2, 0) for probe in probes)
    return [np.nan_to_num(result).clip(0, 1) for result in results]


class Trials:
    def __init__(
        self, model: ir.Model, deploy: Callable[[ir.Model, Plan], ir.Model], probes: Sequence[Probe], budget: Int8Budget
    ) -> None:
        """`deploy` gives the graph that would ship under a plan."""
        self.model, self.deploy, self.probes = model, deploy, probes
        self.exact = _run(model, probes)
        self.budget = budget.measured_on(self._with_truth([probe.reference for probe in probes]))

    def outcome(self, plan: Plan) -> Outcome:
        graph = round_every_half(self.deploy(self.model, plan))
        restored = [to_frame(result) for result in _run(graph, self.probes)]
        losses, psnrs = [], []
        for frame, probe in zip(restored, self.probes, strict=True):
            result = parity.measure(frame, probe.reference, probe.objects)
            losses.append(self.budget.loss_of(result, probe.floor, probe.hard))
            if not probe.hard:
                psnrs.append(result["psnr"])
        usual = [loss for loss, probe in zip(losses, self.probes, strict=True) if not probe.extreme]
        extreme = [loss for loss, probe in zip(losses, self.probes, strict=True) if probe.extreme]
        fall_in_psnr = self.budget.quality - self.budget.measured_on(self._with_truth(restored)).quality
        worst = max(*usual, *sorted(extreme)[:-1], fall_in_psnr)
        return Outcome(losses, round(worst, 3), round(fmean(psnrs), 2))

    def added_error(self, plan: Plan, chosen: Sequence[int]) -> float:
        """The mean square, in levels, that the plan's INT8 layers alone add on the chosen frames."""
        results = _run(quantise(self.model, plan), [self.probes[i] for i in chosen])
        errors = [255 * (result - self.exact[i]) for i, result in zip(chosen, results, strict=True)]
        return fmean(np.square(error).mean() for error in errors)

    def _with_truth(self, restored: Sequence[Frame]) -> list[tuple[Frame, Frame]]:
        pairs = zip(restored, self.probes, strict=True)
        return [(frame, probe.clean) for frame, probe in pairs if probe.clean is not None]
