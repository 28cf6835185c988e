"""The live pipeline as its callers see it."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from runtime.camera import Camera, require_own_process
from runtime.errors import BundleError, FairweatherError, is_installed
from runtime.frames import Size
from runtime.live.board import Board
from runtime.live.bypass import ClearBypass
from runtime.live.feed import Feed
from runtime.live.restoring import RestoringThread
from runtime.live.results import Result, Statistics
from runtime.live.stand_ins import StandIns
from runtime.restorer import Restorer
from runtime.video.host_frames import HostFrames
from runtime.video.mask import Mask
from runtime.video.options import VideoOptions, how_to_get_a_field, video_options, whole_number
from runtime.video.scenes import Timeline
from runtime.video.shot import PlacedMask, Shot, checked_frame, open_frames

logger = logging.getLogger("fairweather.runtime")

MOST_CAMERAS = 32


class LivePipeline:
    def __init__(
        self,
        restorer: Restorer | Camera,
        deadline: float | None = None,
        queue_size: int = 2,
        in_flight: int | None = None,
        *,
        cameras: Sequence[str] = ("camera",),
        smooth: float | None = None,
        every: int = 1,
        carry: bool = True,
        masks: Mapping[str, str | Path] | None = None,
        clear_below: float | None = None,
        probe_every: float = 0.5,
        most_change: float | None = None,
    ) -> None:
        """Times are in seconds, and changes in levels. docs/live.md describes each option."""
        if in_flight is None:
            in_flight = 2 if restorer.gpu and isinstance(restorer, Restorer) else 1
        queue_size, in_flight = whole_number("queue_size", queue_size), whole_number("in_flight", in_flight)
        if isinstance(restorer, Camera) and in_flight > 1:
            raise ValueError("a camera takes one frame at a time; for more in flight, pass the restorer itself")
        if not all(limit is None or limit > 0 for limit in (deadline, clear_below, probe_every, most_change)):
            raise ValueError("a deadline and other limits must be above 0")
        if isinstance(cameras, str) or not 0 < len(set(cameras)) == len(cameras) <= MOST_CAMERAS:
            raise ValueError(f"cameras must be a list of 1 to {MOST_CAMERAS} different names, not {cameras!r}")
        masks = {} if masks is None else masks
        if not isinstance(masks, Mapping) or not set(masks) <= set(cameras):
            raise ValueError(f"masks must map some of the cameras {list(cameras)} to files, not {masks!r}")
        if (restorer.formats.is_yuv or restorer.formats.is_bayer) and not is_installed("cv2"):
            logger.warning(
                f"Without OpenCV, raw {restorer.formats.input} frames take several times the CPU; install it"
            )

        self._pid, self._swapping = os.getpid(), threading.Lock()
        self._smooth, self._every, self._most_change = smooth, every, most_change
        self._carry, self._deadline, self._camera_count = carry, deadline, len(cameras)
        with ExitStack() as opened:
            contexts = _contexts_of(restorer, in_flight, opened)
            self._frames = {size: open_frames(contexts[0], size) for size in restorer.sizes}
            self._masks = {name: self._place(Mask(path)) for name, path in masks.items()}
            options, carried_sizes = self._prepare(contexts[0])
            self._opened = opened.pop_all()
        self._sizes_met: set[Size] = set()
        self._feeds = {name: Feed(ClearBypass(clear_below, probe_every), Timeline(options.every)) for name in cameras}
        self._board = Board(contexts, options, carried_sizes, self._feeds, deadline, queue_size)
        self._stand_ins = StandIns(self._board)
        self._restoring = self._start_restoring()

    def submit(
        self,
        frame: Any,
        timestamp: Any = None,
        camera: str | None = None,
        stream: Any = None,
        copy: bool = True,
        *,
        seconds: float | None = None,
    ) -> None:
        """Queues a frame, and never waits for the backend. It is copied, so the camera may reuse its buffer.

        A device frame is copied on `stream`. `copy=False` is for a host frame that nothing will write to again.
        `seconds` is the frame's time by its camera's clock; by default it is the time of this call.
        """
        now = time.monotonic()
        require_own_process(self._pid)
        if seconds is not None and not math.isfinite(seconds):
            raise ValueError(f"seconds must be a finite number, not {seconds!r}")
        name, context = self._name(camera), self._board.contexts[0]
        frame, size = checked_frame(context, frame, stream)
        mask, placed = self._masks.get(name, (None, None))
        if mask:
            mask.require_size(size)
        if size not in self._frames:  # A swap has brought it.
            self._frames[size] = open_frames(context, size)
        self._sizes_met.add(size)
        frames = self._frames[size]
        if copy or not isinstance(frame, np.ndarray):
            frame = frames.keep(frame, stream)
        self._board.put(name, Shot(frames, frame, placed), timestamp, seconds, now)

    def get(self, timeout: float | None = None, camera: str | None = None) -> Result | None:
        """The next result, of any camera or of that one. None after `timeout`, or once all is finished and read."""
        require_own_process(self._pid)
        return self._board.take(self._chosen(camera), math.inf if timeout is None else time.monotonic() + timeout)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.get, None)

    def statistics(self, camera: str | None = None) -> Statistics:
        """Of all cameras together, or of that one."""
        require_own_process(self._pid)
        counts, ages, field_ages = Counter[str](), list[float](), list[float]()
        with self._board.changed:
            for feed in self._chosen(camera):
                counts.update(feed.counts, pending=len(feed.tickets))
                ages += feed.ages
                field_ages += feed.field_ages
        return Statistics.of(counts, ages, field_ages)

    def swap(self, bundle: str | Path | Restorer) -> None:
        """Goes over to another bundle, while frames flow. It is proved first; if that raises, the old one stays."""
        require_own_process(self._pid)
        board = self._board
        with self._swapping, ExitStack() as opened:
            old, old_threads = board.contexts[0], self._restoring
            if not isinstance(bundle, Restorer):
                bundle = opened.enter_context(Restorer(bundle, old.backend, old.gpu.index if old.gpu else 0))
            self._require_like(bundle)
            contexts = _contexts_of(bundle, len(board.contexts), opened)
            options, carried_sizes = self._prepare(contexts[0])
            with board.changed:
                board.go_over_to(contexts, options, carried_sizes)
                self._stand_ins.replace_carriers()
                self._restoring = self._start_restoring()
            retired, self._opened = self._opened, opened.pop_all()

            give_up = time.monotonic() + old.patience
            for thread in old_threads:
                thread.join(max(0, give_up - time.monotonic()))
            for thread in old_threads:
                thread.give_up()
            retired.close()

    def finish(self) -> None:
        """No more frames will come. Those already submitted can still be read."""
        require_own_process(self._pid)
        self._board.finish()

    def close(self) -> None:
        """Finishes, and waits for the frames that are under way. If the backend hangs, they are given raw."""
        if os.getpid() != self._pid:
            return
        self.finish()
        if self._board.drain():
            self._opened.close()
        else:
            logger.warning("The backend hangs, so the live pipeline closes without it")

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and os.getpid() == self._pid:
            self._board.abandon("the pipeline was interrupted", running_too=False)
        self.close()

    def _place(self, mask: Mask) -> tuple[Mask, PlacedMask]:
        frames: HostFrames | None = self._frames.get(Size.of(mask.hidden))
        if frames is None:
            sizes = ", ".join(map(str, self._frames))
            raise BundleError(f"the mask {mask.path} is {Size.of(mask.hidden)}, but the bundle has {sizes}")
        return mask, PlacedMask(mask.hidden, frames)

    def _prepare(self, context: Camera) -> tuple[VideoOptions, set[Size]]:
        """Checks the options against a bundle, and proves their steps. Also gives the sizes at which it can carry."""
        options, runner = video_options(context, self._smooth, self._every, bool(self._masks)), context.field_runner
        if not (self._carry and self._deadline):
            return options, set()
        if runner is None:
            logger.warning(f"Late frames will be raw, not carried. {how_to_get_a_field(context.bundle)}")
            return options, set()
        runner.prove("measure", "carry")
        sizes = set(context.sizes)
        for size in context.sizes if context.gpu is None else ():
            seconds = runner.seconds(size, "measure") + self._camera_count * runner.seconds(size, "carry")
            if seconds > self._deadline / 2:  # Trying would only take the CPU from restored and raw frames.
                sizes.remove(size)
                logger.warning(
                    f"Late frames of {size} will be raw, not carried: on this CPU, a field for all cameras takes "
                    f"{1000 * seconds:.0f} ms, which is over half of the deadline"
                )
        return options, sizes

    def _start_restoring(self) -> list[RestoringThread]:
        threads = [RestoringThread(self._board, context, self._most_change) for context in self._board.contexts]
        for thread in threads:
            thread.start()
        return threads

    def _name(self, camera: str | None) -> str:
        if camera is None and len(self._feeds) == 1:
            return next(iter(self._feeds))
        if camera not in self._feeds:
            raise FairweatherError(f"camera is {camera!r}, and must be one of {', '.join(map(repr, self._feeds))}")
        return camera

    def _chosen(self, camera: str | None) -> list[Feed]:
        return list(self._feeds.values()) if camera is None else [self._feeds[self._name(camera)]]

    def _require_like(self, new: Restorer) -> None:
        old, name = self._board.contexts[0], new.bundle.path
        if (new.formats, new.scale, new.backend, new.gpu) != (old.formats, old.scale, old.backend, old.gpu):
            has, had = (f"{each.formats} at a scale of {each.scale}, on {each.backend}" for each in (new, old))
            raise BundleError(f"{name} has {has}, but this pipeline has {had}; start another pipeline for it")
        missing = set(self._sizes_met) - set(new.sizes)
        if missing:
            raise BundleError(f"{name} lacks the size {min(missing)}, which a camera has; build it with that --size")


def _contexts_of(restorer: Restorer | Camera, count: int, opened: ExitStack) -> list[Camera]:
    if isinstance(restorer, Camera):
        return [restorer]
    return [opened.enter_context(restorer.camera()) for _ in range(count)]
