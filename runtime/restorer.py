"""Camera frame in, restored frame out."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from runtime.backends.checks import BLIND
from runtime.backends.choice import open_backend
from runtime.backends.field_runner import FieldRunner
from runtime.backends.interface import Backend
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import Goldens
from runtime.camera import Camera, FrameShapes, require_own_process
from runtime.errors import FairweatherError
from runtime.frames import Size

logger = logging.getLogger("fairweather.runtime")


class Restorer:
    """Opens a bundle on the fastest backend that it and this machine allow, and proves it on the goldens."""

    def __init__(self, bundle: str | Path, backend: str = "auto", device: int = 0) -> None:
        self.bundle = Bundle(bundle)
        self.shapes = FrameShapes(self.bundle.manifest)
        self.formats, self.scale, self.sizes = self.shapes.formats, self.shapes.scale, self.shapes.sizes
        self._backend = opened = self._open_backend(backend, device)
        self.backend, self.gpu = opened.kind.name, opened.gpu
        self.candidate, self.precision = opened.candidate.name, opened.candidate.precision
        place = self.gpu.name if self.gpu else opened.kind.title
        logger.info(f"Backend: {self.backend} ({place}, {opened.version}), on the {self.precision.upper()} graph")
        if any(graph.is_blind for graph in opened.candidate.graphs):
            logger.warning(f"{self.bundle.path} is not proved: {BLIND}")

        self._opening, self._is_closed, self._pid = threading.RLock(), False, os.getpid()
        self._cameras: weakref.WeakSet[Camera] = weakref.WeakSet()
        self._own_camera: Camera | None = None
        self._warm_ups: dict[Size, Goldens] = {}
        try:
            self._field_runner = FieldRunner(self.bundle, opened, self._warm_ups) if opened.has_steps else None
            # The camera that proves the backend goes to whoever first needs one, so no execution context lies idle.
            self._unclaimed = [self._new_camera()]
        except BaseException:
            opened.close()
            raise

    def __call__(self, frame: Any, out: Any = None, stream: Any = None) -> Any:
        """Restores a frame on the restorer's own camera. See `Camera.__call__`."""
        if self._own_camera is None:
            require_own_process(self._pid)
            with self._opening:
                self._own_camera = self._own_camera or self.camera()
        return self._own_camera(frame, out, stream)

    def camera(self) -> Camera:
        """Another stream of frames that shares this one's weights, and closes with it."""
        require_own_process(self._pid)
        with self._opening:
            if self._is_closed:
                raise FairweatherError("this restorer is closed")
            camera = self._unclaimed.pop() if self._unclaimed else self._new_camera()
            self._cameras.add(camera)
        return camera

    def close(self) -> None:
        """Waits for calls in progress, but only for seconds if one hangs."""
        if os.getpid() != self._pid:
            return
        with self._opening:
            self._is_closed, cameras = True, (*self._cameras, *self._unclaimed)
            give_up = time.monotonic() + max((camera.patience for camera in cameras), default=0)
            hung = [camera for camera in cameras if not camera.close(max(0, give_up - time.monotonic()))]
            if hung or (self._field_runner and not self._field_runner.close(give_up - time.monotonic())):
                logger.warning(f"A call to {self.backend} hangs, so its memory is not freed")
            else:
                self._backend.close()

    def __enter__(self) -> Restorer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_backend(self, name: str, device: int) -> Backend:
        return open_backend(self.bundle, name, device)

    def _new_camera(self) -> Camera:
        return Camera(self.bundle, self._backend, self._warm_ups, self._field_runner)
