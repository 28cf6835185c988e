"""What the stages of a build hand on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from calibration.int8.findings import Findings
from calibration.plan import Plan, precision_of
from export.parity import gate
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.manifest import Golden
from runtime.frames import Size

Models = Mapping[Size, ir.Model]
Cases = Mapping[Size, list[gate.Case]]


@dataclass(frozen=True)
class Lowered:
    """The FP32 graphs of every size, in one lowering."""

    models: Models
    lowering: Lowering


@dataclass(frozen=True)
class Attempt:
    """One graph to put through the gate. With no plan it is in FP32."""

    lowered: Lowered
    plan: Plan | None

    @property
    def lowering(self) -> Lowering:
        return self.lowered.lowering

    @property
    def precision(self) -> Precision:
        return precision_of(self.plan)


@dataclass(frozen=True)
class Refused(Attempt):
    refusal: gate.Refusal


@dataclass(frozen=True)
class Passed(Attempt):
    """An attempt that passed, with its graphs as they ship and their figures in the gate."""

    graphs: Models
    goldens: Mapping[Size, list[Golden]]
    #: What the INT8 search measured, if one found the plan.
    findings: Findings | None = None
