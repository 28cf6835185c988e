"""Restoring files into a folder."""

from __future__ import annotations

import hashlib
import math
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from runtime.bundle.formats import InputFormat
from runtime.camera import Camera
from runtime.errors import FairweatherError, FrameError, printable
from runtime.files import hidden_beside
from runtime.fit import Fit, restore_picture
from runtime.frames import Picture, enlarge
from runtime.media.claims import Claim
from runtime.media.interface import Incomplete
from runtime.media.ledger import Ledger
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
        """Several photos at once; then each other file, whose own frames overlap; then what lists other files."""
        with closing(overlapped(self.do, (task for task in tasks if task.is_photo))) as outcomes:
            yield from outcomes
        yield from map(self.do, sorted((task for task in tasks if not task.is_photo), key=lambda task: task.is_listing))

    def do(self, task: Task) -> Outcome:
        source = task.source.path
        try:
            claim = self._claim(task)
            if not claim.needs_work():
                return Outcome(source, Fate.ALREADY_DONE)
            losses = self._restore(task, claim)
        except (FairweatherError, OSError, MemoryError) as error:
            reason = str(error) if str(error).startswith(str(source)) else f"{source}: {error}"
            return Outcome(source, Fate.FAILED, printable(reason))
        return Outcome(source, Fate.RESTORED, printable(f"{source}: {'; '.join(losses)}") if losses else "")

    def _change(self, pixels: Picture, pixel_format: InputFormat = "rgb") -> Picture:
        """A frame that the bundle could take live goes in as it is. Any YUV is read with the bundle's matrix."""
        formats = replace(self.restorer.formats, input=pixel_format)
        is_native = formats == self.restorer.formats and formats.size_of_input(pixels.shape) in self.restorer.sizes
        camera = self._cameras.get()
        try:
            if is_native and pixels.dtype == np.uint8:
                restored = formats.output_to_rgb(camera(pixels))
            else:
                restored = restore_picture(camera, formats.input_to_rgb(pixels), self.fit)
        finally:
            self._cameras.put(camera)
        if self.compare:
            return np.hstack([enlarge(formats.input_to_rgb(pixels), self.restorer.scale), restored])
        return restored

    def _claim(self, task: Task) -> Claim:
        method = hashlib.sha256(repr((*self._options, *task.source.topics)).encode()).hexdigest()
        return Claim(self.ledger, task, method, self.overwrite)

    def _restore(self, task: Task, claim: Claim) -> list[str]:
        source: Any = task.source
        if task.is_listing:
            source.results = self._results_of(task.members)
        task.target.parent.mkdir(parents=True, exist_ok=True)
        claim.stamp_the_source()
        with hidden_beside(task.target, self.tag) as new:
            try:
                losses = source.rewrite(new, self._change)
            except Incomplete as stop:
                was_interrupted = isinstance(stop.__cause__, KeyboardInterrupt)
                place = claim.keep_part(new, stop.frames, in_haste=was_interrupted)
                message = f"{source.path}: {stop}. What was restored is in {place}"
                if was_interrupted:
                    raise KeyboardInterrupt(printable(message)) from stop
                raise FrameError(message) from stop
            claim.keep_whole(new)
        return losses

    def _results_of(self, tasks: Sequence[Task]) -> dict[str, Path]:
        results = {task.source.path.name: self._claim(task).best_result() for task in tasks}
        return {name: path for name, path in results.items() if path}
