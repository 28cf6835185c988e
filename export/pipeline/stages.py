"""What the stages of a build hand on, and the time that each takes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import onnx_ir as ir

from calibration.int8.findings import Findings
from calibration.plan import Plan
from export.parity import gate
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.manifest import Golden
from runtime.frames import Size

Models = Mapping[Size, ir.Model]
Cases = Mapping[Size, list[gate.Case]]


class Stopwatch:
    def __init__(self) -> None:
        #: Spent in each stage: reference, export, precision, gate and engine.
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start


@dataclass(frozen=True)
class Lowered:
    """The FP32 graphs of every size, in one lowering."""

    models: Models
    lowering: Lowering


@dataclass(frozen=True)
class Passed:
    """Graphs as they ship, with what they were made from and their figures in the gate."""

    lowered: Lowered
    plan: Plan | None
    graphs: Models
    goldens: Mapping[Size, list[Golden]]
    #: What the INT8 search measured, if one found the plan.
    findings: Findings | None = None

    @property
    def precision(self) -> Precision:
        return precision_of(self.plan)


def precision_of(plan: Plan | None) -> Precision:
    return "fp32" if plan is None else "int8" if plan.named("int8") else "fp16"
