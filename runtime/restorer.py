"""Camera frame in, restored frame out."""

from __future__ import annotations

import logging
import threading
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from runtime import goldens
from runtime.backend import Backend, Lane
from runtime.bundle import Bundle
from runtime.choice import open_backend
from runtime.device_arrays import DeviceView, is_on_device, stream_handle, view_of
from runtime.errors import FairweatherError, FrameError, NonFiniteError
from runtime.sizes import Size

if TYPE_CHECKING:
    from runtime.cuda_lane import CudaLane

logger = logging.getLogger("fairweather.runtime")

_AnyCamera = TypeVar("_AnyCamera", bound="Camera")


class Camera:
    """One stream of frames, with its own execution context. Any thread may call it; calls take turns."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.formats, self.scale, self.backend = bundle.manifest.formats, bundle.manifest.scale, backend.name
        self.sizes = [graph.size for graph in bundle.manifest.graphs]
        self._size_of_shape = {self.formats.input_shape(size): size for size in self.sizes}
        self._lock = threading.Lock()
        self._lanes: dict[Size, Lane] = {}
        with ExitStack() as opened:
            for graph in bundle.manifest.graphs:
                self._lanes[graph.size] = lane = backend.open_lane(graph)
                opened.callback(lane.close)
                goldens.prove(bundle, graph, backend, lane)
            opened.pop_all()

    def __call__(self, frame: Any, out: Any = None, stream: Any = None) -> Any:
        """The restored frame, complete when this returns: in `out`, or else in a new array beside `frame`.

        `frame` is a uint8 NumPy array, or a device array. For a device array, `stream` is the CUDA stream to work on.
        """
        with self._lock:
            if not self._lanes:
                raise FairweatherError("this restorer is closed")
            on_host = isinstance(frame, np.ndarray) or not is_on_device(frame)
            result, finite = self._run_on_host(frame, out) if on_host else self._run_on_device(frame, out, stream)
        if not finite:
            raise NonFiniteError("the network gave NaN or infinity for this frame; rebuild with --frames like it")
        return result

    def size_of(self, frame: Any) -> Size:
        """Which of the bundle's sizes a frame has, or an error that says what it should be."""
        if not isinstance(frame, np.ndarray | DeviceView):
            raise FrameError(f"a frame must be a uint8 array, not {type(frame).__name__}")
        if frame.dtype == np.uint8 and (size := self._size_of_shape.get(frame.shape)):
            return size
        wanted = " or ".join(f"{shape} for {size}" for shape, size in self._size_of_shape.items())
        advice = "Build the bundle with that --size too, or use runtime.restore_picture with fit='pad' or 'resize'"
        if frame.dtype != np.uint8:
            advice = "Scale it to 0..255 and convert it"
        elif len(frame.shape) == 3 and frame.shape[0] == 3 != frame.shape[2]:
            advice = "Put the channels last"
        raise FrameError(
            f"the frame is {frame.dtype} {frame.shape}, "
            f"but this bundle takes {self.formats.input} as uint8 {wanted}. {advice}"
        )

    def close(self) -> None:
        """Waits for a call in progress."""
        with self._lock:
            while self._lanes:
                self._lanes.popitem()[1].close()

    def __enter__(self: _AnyCamera) -> _AnyCamera:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_on_host(self, frame: Any, out: Any) -> tuple[Any, bool]:
        size = self.size_of(frame)
        if out is not None:
            if not isinstance(out, np.ndarray):
                raise FrameError("for a host frame, out must be a NumPy array")
            self._check_out(out, size, out.flags.writeable)
        return self._lanes[size].run(frame, out)

    def _run_on_device(self, frame: Any, out: Any, stream: Any) -> tuple[Any, bool]:
        if not self.backend.startswith("tensorrt"):
            raise FrameError(
                f"device arrays need a TensorRT backend, and this one is {self.backend}; pass a NumPy array"
            )
        if out is not None and not is_on_device(out):
            raise FrameError("for a device frame, out must be a device array")
        handle = stream_handle(stream)
        source = view_of(frame, handle)
        lane = cast("CudaLane", self._lanes[size := self.size_of(source)])
        out = lane.new_result() if out is None else out
        target = view_of(out, handle)
        self._check_out(target, size, not target.read_only)
        return out, lane.run_on_device(source, target, handle)

    def _check_out(self, out: Any, size: Size, writable: bool) -> None:
        shape, dtype = self.formats.output_shape(size.times(self.scale)), self.formats.output_dtype
        if (out.shape, out.dtype, writable) != (shape, dtype, True):
            found = f"{'' if writable else 'read-only '}{out.dtype} {out.shape}"
            raise FrameError(f"out is {found}, but the result is {dtype} {shape}")


class Restorer(Camera):
    """Opens a bundle on the fastest backend that it and this machine allow, and proves it on the goldens."""

    def __init__(self, bundle: str | Path, backend: str = "auto", device: int = 0) -> None:
        self.bundle = Bundle(bundle)
        self._backend = open_backend(self.bundle, backend, device)
        self._cameras: weakref.WeakSet[Camera] = weakref.WeakSet()
        self._opening = threading.Lock()
        gpu, precision = self._backend.gpu, self.bundle.manifest.precision.upper()
        place = gpu.name if gpu else "ONNX Runtime"
        logger.info(f"Backend: {self._backend.name} ({place}, {self._backend.version}), on the {precision} graph")
        try:
            super().__init__(self.bundle, self._backend)
        except BaseException:
            self._backend.close()
            raise

    def camera(self) -> Camera:
        """Another stream of frames that shares this one's weights, and closes with it."""
        with self._opening:
            if not self._lanes:
                raise FairweatherError("this restorer is closed")
            self._cameras.add(camera := Camera(self.bundle, self._backend))
        return camera

    def close(self) -> None:
        with self._opening:
            for camera in list(self._cameras):
                camera.close()
            super().close()
            self._backend.close()
