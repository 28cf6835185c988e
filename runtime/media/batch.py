"""Restoring files into a folder."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from runtime.errors import FairweatherError, FrameError, printable
from runtime.files import hidden_beside
from runtime.media.claims import Claim
from runtime.media.interface import Incomplete
from runtime.media.ledger import Ledger
from runtime.media.overlap import overlapped
from runtime.media.pictures import PictureRestorer, Settings
from runtime.media.tasks import Fate, Outcome, Task
from runtime.restorer import Restorer


class Batch:
    def __init__(
        self, restorer: Restorer, ledger: Ledger, settings: Settings | None = None, overwrite: bool = False
    ) -> None:
        self.ledger, self.overwrite, self._settings = ledger, overwrite, settings or Settings()
        self._change = PictureRestorer(restorer, self._settings)
        # An engine that is added later, or another machine's, gives the same results within the gate's budget.
        manifest = restorer.bundle.manifest
        self._graphs = [manifest.files[name] for name in (manifest.weights, *(graph.onnx for graph in manifest.graphs))]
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

    def _claim(self, task: Task) -> Claim:
        """An option that is off, or that does not touch this kind of file, is no part of the method."""
        settings, options = self._settings, self._change.options
        method: list[object] = [self._graphs, settings.fit, settings.compare, *task.source.topics]
        if options.keeps_field and not task.is_photo:
            method.append(options)
        method += [(name, mask.sha256) for name, mask in sorted(settings.masks.items())]
        return Claim(self.ledger, task, hashlib.sha256(repr(tuple(method)).encode()).hexdigest(), self.overwrite)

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
