"""What is said of each frame on a camera's status topic, by the ROS 2 node and in restored recordings alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from runtime.ros_images import restored_topic


class Level(IntEnum):
    """The levels of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2
    STALE = 3


#: Any other status is an error.
_LEVELS = {
    "restored": Level.OK,
    "carried": Level.OK,
    "clear": Level.OK,
    "late": Level.WARN,
    "over-limit": Level.WARN,
}


@dataclass(frozen=True)
class Report:
    """The content of one diagnostic_msgs/DiagnosticStatus."""

    name: str
    level: Level
    message: str
    values: Mapping[str, object]

    def key_values(self) -> list[tuple[str, str]]:
        """The values as text, without those that are None or empty."""
        return [(key, str(value)) for key, value in self.values.items() if value not in (None, "")]


def frame_report(camera: str, status: str, index: int, change: float | None = None, detail: str = "") -> Report:
    level = _LEVELS.get(status, Level.ERROR)
    return Report(camera, level, status, {"index": index, "change": change, "detail": detail})


def refusal_report(camera: str, reason: str) -> Report:
    """For a message that holds no frame that can be taken. It is not counted, so it has no index."""
    return Report(camera, Level.ERROR, "refused", {"detail": reason})


def status_topic(camera: str) -> str:
    return f"{restored_topic(camera)}/status"
