"""Giving a result its name. Nothing is replaced unasked, and only a whole result has the name of one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from runtime.errors import FrameError
from runtime.files import flush_to_disk, sha256_of, take_the_place
from runtime.media.ledger import Entry, Ledger, Stamp, as_text
from runtime.media.overlap import in_background
from runtime.media.recordings import write_ahead_log
from runtime.media.tasks import Task

_LARGE_FILE = 8 << 20


def _begun(work: Callable[[Path], Any], path: Path) -> Callable[[], Any]:
    """A function that gives the result. For a large file, the work goes on meanwhile."""
    if path.stat().st_size > _LARGE_FILE:
        return in_background(partial(work, path)).result
    result = work(path)
    return lambda: result


class Claim:
    def __init__(self, ledger: Ledger, task: Task, method: str, overwrite: bool) -> None:
        """`method` stands for the bundle and the options."""
        self._ledger, self._task, self._method, self._overwrite = ledger, task, method, overwrite
        self._source, self._target, self._log = task.source.path, task.target, write_ahead_log(task.source.path)

    def needs_work(self) -> bool:
        """False if the whole result is there. It raises if another file has its name."""
        if not os.path.lexists(self._target):
            return True
        self._ledger.read()
        if self._is_done():
            return False
        self._require_free()
        return True

    def best_result(self) -> Path | None:
        self._ledger.read()
        place = self._target if self._is_done() else self._place_for_a_part()
        return place if place.exists() else None

    def stamp_the_source(self) -> None:
        """As it is before it is read, so that one which grows meanwhile is not taken for done."""
        self._log_stamp = Stamp.of(self._log) if self._log else None
        self._stamp = Stamp.unread(self._source)
        self._hash = _begun(sha256_of, self._source)

    def keep_whole(self, new: Path) -> None:
        with self._turn(new) as record:
            self._require_free()  # Again: a video can take hours, and other runs can share the folder.
            record(self._target, None)
            take_the_place(new, self._target)
        part = self._place_for_a_part()
        if any(entry.stopped_after is not None for entry in self._own_entries(part)):
            part.unlink(missing_ok=True)

    def keep_part(self, new: Path, frames: int, in_haste: bool) -> Path:
        """Returns where the longest part is. A listing keeps its name, by which its folder opens, but is not done."""
        with self._turn(new, in_haste) as record:
            if self._task.is_listing:
                self._require_free()
            place = self._target if self._task.is_listing else self._place_for_a_part()
            if all((entry.stopped_after or 0) <= frames for entry in self._own_entries(place)):
                with suppress(OSError):  # The disk may be full. The frames matter more than their record.
                    record(place, frames)
                take_the_place(new, place)
        return place

    @contextmanager
    def _turn(self, new: Path, in_haste: bool = False) -> Iterator[Callable[[Path, int | None], None]]:
        """While no other run names a result. It gives a function that records `new` under a name.

        In haste nothing is hashed, since a job that is told to stop has only seconds.
        """
        flushed = _begun(flush_to_disk, new)
        stamp = Stamp.unread(new) if in_haste else Stamp.of(new)
        if not in_haste:
            self._stamp.sha256 = self._hash()
        flushed()  # All that is slow comes first, so that no other run waits for it.

        def record(place: Path, stopped_after: int | None) -> None:
            entry = Entry(
                name=self._ledger.name_of(place),
                result=stamp,
                source_name=as_text(self._source),
                source=self._stamp,
                log=self._log_stamp,
                method=self._method,
                stopped_after=stopped_after,
            )
            add(entry)

        with self._ledger.claiming() as add:
            os.close(os.open(new.parent, os.O_RDONLY))  # On NFS, this shows the names that other machines have given.
            yield record

    def _is_done(self) -> bool:
        whole = (entry for entry in self._own_entries(self._target) if entry.stopped_after is None)
        return any(self._log is None or (entry.log and entry.log.matches(self._log)) for entry in whole)

    def _require_free(self) -> None:
        if self._overwrite or not os.path.lexists(self._target) or self._own_entries(self._target):
            return
        what = "is no result of this command, or was changed since"
        for entry in self._ledger.entries_of(self._target):
            what = f"is the result of another input, then called {entry.source_name}"
            if self._is_of_this_source(entry):
                what = "is its result with another bundle or other options"
        raise FrameError(f"{self._target} {what}; choose another --out, or give --overwrite")

    def _own_entries(self, path: Path) -> list[Entry]:
        """Those by which the file is this input's result, whole or not, with this bundle and these options."""
        return [x for x in self._ledger.entries_of(path) if x.method == self._method and self._is_of_this_source(x)]

    def _is_of_this_source(self, entry: Entry) -> bool:
        """A database whose log has grown is still the same input. One that has lost its log is not."""
        log_size = self._log.stat().st_size if self._log else 0
        return entry.source.matches(self._source) and (entry.log is None or entry.log.size <= log_size)

    def _place_for_a_part(self) -> Path:
        """The first name that is free, or that holds an earlier part of the same result."""
        stems = (f"{self._target.stem}.partial" + (f"-{number}" if number > 1 else "") for number in count(1))
        places = map(self._target.with_stem, stems)
        return next(place for place in places if not os.path.lexists(place) or self._own_entries(place))
