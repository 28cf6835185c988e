"""Restoring files into a folder. Nothing there is replaced unasked, and a partial result never replaces a whole one."""

from __future__ import annotations

import hashlib
import math
import os
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, count
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from runtime.camera import Camera
from runtime.errors import FairweatherError, FrameError
from runtime.files import hidden_beside, put_in_place
from runtime.fit import Fit, restore_picture
from runtime.frames import Frame, enlarge
from runtime.media.images import ImageFile
from runtime.media.interface import Incomplete
from runtime.media.ledger import Entry, Ledger, Stamp, as_text
from runtime.media.overlap import overlapped
from runtime.media.tasks import Fate, Outcome, Task
from runtime.restorer import Restorer

_SMALL_FRAME, _SMALL_FRAMES_AT_ONCE = 640 * 360, 3


class Batch:
    def __init__(
        self, restorer: Restorer, ledger: Ledger, fit: Fit | None = None, compare: bool = False, overwrite: bool = False
    ) -> None:
        self.restorer, self.ledger, self.fit, self.compare, self.overwrite = restorer, ledger, fit, compare, overwrite
        # A small frame leaves the CPU's cores partly idle, so several go at once. Large ones would need the memory.
        is_small = restorer.gpu is None and max(map(math.prod, restorer.sizes)) <= _SMALL_FRAME
        self._cameras: SimpleQueue[Camera] = SimpleQueue()
        for _ in range(_SMALL_FRAMES_AT_ONCE if is_small else 1):
            self._cameras.put(restorer.camera())
        # An engine that is added later, or another machine's, gives the same results within the gate's budget.
        manifest = restorer.bundle.manifest
        graphs = [manifest.files[name] for name in (manifest.weights, *(graph.onnx for graph in manifest.graphs))]
        self._options = graphs, fit, compare
        #: In the names of its unfinished files.
        self.tag = uuid.uuid4().hex

    def run(self, tasks: Sequence[Task]) -> Generator[Outcome, None, None]:
        """Several images at once; then each video or recording, whose own frames overlap."""
        with closing(overlapped(self.do, (x for x in tasks if isinstance(x.source, ImageFile)))) as outcomes:
            yield from outcomes
        yield from (self.do(task) for task in tasks if not isinstance(task.source, ImageFile))

    def do(self, task: Task) -> Outcome:
        source = task.source.path
        try:
            if any(entry.stopped_after is None for entry in self._own_entries(task.target, task)):
                return Outcome(source, Fate.ALREADY_DONE)
            self._require_free(task)
            self._restore(task)
        except (FairweatherError, OSError, MemoryError) as error:
            return Outcome(
                source, Fate.FAILED, str(error) if str(error).startswith(str(source)) else f"{source}: {error}"
            )
        return Outcome(source, Fate.RESTORED)

    def _change(self, picture: Frame) -> Frame:
        camera = self._cameras.get()
        try:
            restored = restore_picture(camera, picture, self.fit)
        finally:
            self._cameras.put(camera)
        return np.hstack([enlarge(picture, self.restorer.scale), restored]) if self.compare else restored

    def _method(self, task: Task) -> str:
        return hashlib.sha256(repr((*self._options, *task.source.topics)).encode()).hexdigest()

    def _own_entries(self, path: Path, task: Task) -> list[Entry]:
        """Those by which the file is this input's result, whole or not, with this bundle and these options."""
        method = self._method(task)
        return [x for x in self.ledger.entries_of(path) if x.method == method and x.source.matches(task.source.path)]

    def _require_free(self, task: Task) -> None:
        if self.overwrite or not os.path.lexists(task.target) or self._own_entries(task.target, task):
            return
        what = "is no result of this command, or was changed since"
        for entry in self.ledger.entries_of(task.target):
            is_same_input = entry.source.matches(task.source.path)
            what = "is its result with another bundle or other options" if is_same_input else ""
            what = what or f"is the result of another input, then called {entry.source_name}"
        raise FrameError(f"{task.target} {what}; choose another --out, or give --overwrite")

    def _restore(self, task: Task) -> None:
        source, stamp = task.source.path, Stamp.of(task.source.path)
        task.target.parent.mkdir(parents=True, exist_ok=True)

        def record(new: Path, place: Path, stopped_after: int | None) -> None:
            names = {"name": self.ledger.name_of(place), "source_name": as_text(source)}
            self.ledger.add(
                Entry(
                    **names, result=Stamp.of(new), source=stamp, method=self._method(task), stopped_after=stopped_after
                )
            )

        with hidden_beside(task.target, self.tag) as new:
            try:
                task.source.rewrite(new, self._change)
            except Incomplete as stop:
                place, has_more = self._place_for_a_part(task, stop.frames)
                if not has_more:
                    with suppress(OSError):  # The disk may be full. The frames matter more than their record.
                        record(new, place, stop.frames)
                    put_in_place(new, place)
                message = f"{source}: {stop}. What was restored is in {place}"
                if isinstance(stop.__cause__, KeyboardInterrupt):
                    raise KeyboardInterrupt(message) from stop
                raise FrameError(message) from stop
            self._require_free(task)  # Again, as a video can take hours.
            record(new, task.target, None)
            put_in_place(new, task.target)
        if self._own_entries(part := next(_names_for_a_part(task.target)), task):
            part.unlink()

    def _place_for_a_part(self, task: Task, frames: int) -> tuple[Path, bool]:
        """The first name that is free or holds an earlier part of the same result; and whether that part is longer."""
        for place in chain([task.target], _names_for_a_part(task.target)):
            parts = [x.stopped_after for x in self._own_entries(place, task) if x.stopped_after is not None]
            if parts or not os.path.lexists(place):
                return place, max(parts, default=0) > frames
        raise AssertionError("the names have no end")


def _names_for_a_part(target: Path) -> Iterator[Path]:
    return (target.with_stem(f"{target.stem}.partial" + f"-{n}" * (n > 1)) for n in count(1))
