"""A user's own Python function as a detector."""

from __future__ import annotations

import importlib
import math
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from detection.boxes import Box
from detection.classes import COCO_NAMES, numbered_names
from runtime.errors import ModelError
from runtime.frames import Frame


def import_callable(given: str) -> Callable[..., Any]:
    """From FILE.py:NAME or MODULE:NAME. As when Python runs a script, its folder is searched for its own imports."""
    place, _, name = given.rpartition(":")
    is_file = place.lower().endswith(".py")
    sys.path.append(str(Path(place).absolute().parent if is_file else Path.cwd()))
    contents = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    if not callable(contents.get(name)):
        raise ModelError(f"{place} has no function called {name!r}")
    return contents[name]


class Function:
    """It takes an RGB frame, and gives a row for each object: left, top, right, bottom, score, and name or number."""

    def __init__(self, name: str, function: Callable[[Frame], Any], names: Mapping[int, str]) -> None:
        self._name, self._function = name, function
        #: Empty where it does not say, as it may give names itself.
        self.names = dict(names) or numbered_names(getattr(function, "names", ()))
        self._by_number = self.names or numbered_names(COCO_NAMES)

    def __call__(self, frame: Frame) -> list[Box]:
        rows = self._function(frame.copy())  # It may draw on what it is given.
        try:
            return [row if isinstance(row, Box) else self._box(*row) for row in rows]
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{self._name} must give rows of left, top, right, bottom, a score from 0 to 1, and a class; "
                f"it gave {repr(rows)[:200]}"
            ) from error

    def _box(self, left: float, top: float, right: float, bottom: float, score: float, label: Any) -> Box:
        edges = tuple(map(float, (left, top, right, bottom)))
        if not (all(map(math.isfinite, edges)) and left <= right and top <= bottom and 0 <= score <= 1):
            raise ValueError
        name = label if isinstance(label, str) else self._by_number.get(int(label), str(int(label)))
        return Box(name, edges, float(score))
