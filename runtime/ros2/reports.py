"""What the node says of each frame, and of each camera on /diagnostics."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from runtime.live import Result, Statistics

_LEVELS = {"restored": DiagnosticStatus.OK, "clear": DiagnosticStatus.OK}
_LEVELS |= dict.fromkeys(("late", "over-limit"), DiagnosticStatus.WARN)


def report(name: str, level: Any, message: str, **values: Any) -> Any:
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items() if value not in (None, "")]
    return DiagnosticStatus(level=level, name=name, message=message, values=pairs)


def frame_report(result: Result) -> Any:
    level = _LEVELS.get(result.status, DiagnosticStatus.ERROR)
    status = report(result.camera, level, result.status, index=result.index, change=result.change, detail=result.detail)
    return DiagnosticArray(header=result.timestamp, status=[status])


def refusal_report(topic: str, header: Any, reason: str) -> Any:
    return DiagnosticArray(header=header, status=[report(topic, DiagnosticStatus.ERROR, "refused", detail=reason)])


def camera_report(name: str, now: Statistics, before: Statistics, refusal: str | None) -> Any:
    """Its level is of the time since `before`, and its counts are since the start."""
    if refusal:
        level, message = DiagnosticStatus.ERROR, f"Frames are refused: {refusal}"
    elif (now.errors, now.non_finite) != (before.errors, before.non_finite):
        level, message = DiagnosticStatus.ERROR, "The backend fails"
    elif (now.late, now.dropped) != (before.late, before.dropped):
        level, message = DiagnosticStatus.WARN, "Frames are late or dropped"
    elif now.over_limit != before.over_limit:
        level, message = DiagnosticStatus.WARN, "Frames change by more than most_change"
    elif now.submitted == before.submitted:
        level, message = DiagnosticStatus.STALE, "No frames come"
    else:
        level, message = DiagnosticStatus.OK, "OK"
    return report(name, level, message, **asdict(now))
