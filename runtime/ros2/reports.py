"""The node's diagnostic messages, and what it says of each camera on /diagnostics."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from runtime.live import Statistics
from runtime.ros_status import Level, Report


def diagnostic_array(header: Any, reports: Iterable[Report]) -> Any:
    array = DiagnosticArray(header=header)
    for report in reports:
        values = [KeyValue(key=key, value=value) for key, value in report.key_values()]
        level = bytes([report.level])
        array.status.append(DiagnosticStatus(level=level, name=report.name, message=report.message, values=values))
    return array


def camera_report(name: str, now: Statistics, before: Statistics, refusal: str | None) -> Report:
    """Its level is of the time since `before`, and its counts are since the start."""
    if refusal:
        level, message = Level.ERROR, f"Frames are refused: {refusal}"
    elif (now.errors, now.non_finite) != (before.errors, before.non_finite):
        level, message = Level.ERROR, "The backend fails"
    elif (now.late, now.dropped) != (before.late, before.dropped):
        level, message = Level.WARN, "Frames are late or dropped"
    elif now.over_limit != before.over_limit:
        level, message = Level.WARN, "Frames change by more than most_change"
    elif now.submitted == before.submitted:
        level, message = Level.STALE, "No frames come"
    else:
        level, message = Level.OK, "OK"
    return Report(name, level, message, asdict(now))
