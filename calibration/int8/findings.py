"""What an INT8 search measured, as a bundle keeps it for the report."""

from __future__ import annotations

from runtime.bundle.manifest import Record

FINDINGS = "calibration.json"


class Trial(Record):
    """`share` is of all multiply-accumulates; `loss` is the smallest budget in dB that the trial would meet."""

    name: str
    share: float
    loss: float
    psnr: float


class Sensitivity(Record):
    """One layer, or one block of a large network, alone in INT8. The error is a mean square, in levels."""

    name: str
    layers: list[str]
    share: float
    error: float
    in_int8: bool = False


class Findings(Record):
    #: With every layer in INT8, for each way of choosing ranges and each correction that was tried.
    methods: list[Trial]
    method: str
    #: From the least error for its arithmetic to the most: the order in which layers go to INT8.
    sensitivity: list[Sensitivity]
    curve: list[Trial]
    boundaries: int
