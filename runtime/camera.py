"""One stream of frames through a backend."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from runtime.backends.checks import prove
from runtime.backends.device_arrays import DeviceView, is_on_device, stream_handle, view_of
from runtime.backends.field_runner import FieldRunner
from runtime.backends.interface import Backend, Runner
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import Goldens
from runtime.bundle.manifest import Manifest
from runtime.errors import FairweatherError, FrameError, NonFiniteError
from runtime.frames import Size

if TYPE_CHECKING:
    from runtime.backends.cuda_runner import CudaRunner

#: By what follows the height and the width in an array's shape.
_KINDS_OF_FRAME = {
    (): "grey, nv12 or bayer",
    (1,): "grey",
    (2,): "yuyv or uyvy",
    (3,): "rgb or bgr",
    (4,): "rgb with alpha",
}
#: A call that outlasts twice its usual time by this many seconds is taken to hang.
GRACE = 2.0


def require_own_process(pid: int) -> None:
    """A fork inherits locks that no thread will release, and no threads and no CUDA context."""
    if os.getpid() != pid:
        raise FairweatherError(
            "this restorer was opened in another process, and does not survive a fork. "
            "Open one in this process, and start it with multiprocessing's 'spawn' method"
        )


class FrameShapes:
    """The arrays that a bundle takes and gives."""

    def __init__(self, manifest: Manifest) -> None:
        self.formats, self.scale = manifest.formats, manifest.scale
        self.sizes = [graph.size for graph in manifest.graphs]
        self._size_of_shape = {self.formats.input_shape(size): size for size in self.sizes}

    def size_of(self, frame: Any) -> Size:
        """Which of the bundle's sizes a frame has, or an error that says what it should be."""
        if not isinstance(frame, np.ndarray | DeviceView):
            raise FrameError(f"a frame must be a uint8 array, not {type(frame).__name__}")
        if frame.dtype == np.uint8 and frame.shape in self._size_of_shape:
            return self._size_of_shape[frame.shape]
        wanted = " or ".join(f"{shape} for {size}" for shape, size in self._size_of_shape.items())
        raise FrameError(
            f"the frame is {frame.dtype} {frame.shape}, "
            f"but this bundle takes {self.formats.input} as uint8 {wanted}. {self._advice(frame.shape, frame.dtype)}"
        )

    def _advice(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
        if len(shape) > 3:
            return "Pass one frame at a time, with no axis for a batch"
        if dtype != np.uint8:
            return "Scale it to 0..255 and convert it"
        if len(shape) < 2:
            return "Reshape it, and leave out any padding at the ends of its rows"
        if len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
            return "Put the channels last" if shape[0] == 3 else "Pass it with no axis for a batch"
        taken = next(iter(self._size_of_shape))
        if shape[2:] != taken[2:]:
            kind = _KINDS_OF_FRAME.get(shape[2:], "no picture")
            return f"It is {kind}: convert it, or build the bundle with the camera's --input-format"
        if self.formats.input == "nv12" and shape[::-1] in self.sizes:
            return "It lacks the rows of colour, which follow those of luma"
        if (shape[1], shape[0], *shape[2:]) in self._size_of_shape:
            return "Its width and height are exchanged: the height comes first"
        return "Build the bundle with that --size too, or use runtime.restore_picture with fit='pad' or 'resize'"

    def check_out(self, out: Any, size: Size, writable: bool) -> None:
        shape, dtype = self.formats.output_shape(size.times(self.scale)), self.formats.output_dtype
        if (out.shape, out.dtype, writable) != (shape, dtype, True):
            found = f"{'' if writable else 'read-only '}{out.dtype} {out.shape}"
            raise FrameError(f"out is {found}, but the result is {dtype} {shape}")


class Camera:
    """One stream of frames, with its own execution context. Any thread may call it; calls take turns."""

    def __init__(
        self, bundle: Bundle, backend: Backend, warm_ups: dict[Size, Goldens], field_runner: FieldRunner | None = None
    ) -> None:
        """The first camera fills `warm_ups`, so that later ones need none of the bundle's files."""
        self.bundle, self.field_runner = bundle, field_runner
        self.shapes, self.takes_device_arrays = FrameShapes(bundle.manifest), backend.kind.takes_device_arrays
        self.formats, self.scale, self.sizes = self.shapes.formats, self.shapes.scale, self.shapes.sizes
        self.backend, self.gpu = backend.kind.name, backend.gpu
        self._lock, self._pid, self._is_closed = threading.Lock(), os.getpid(), False
        self._runners: dict[Size, Runner] = {}
        #: The time of the last call at each size.
        self._seconds: dict[Size, float] = {}
        with ExitStack() as opened:
            for graph in backend.candidate.graphs:
                self._runners[graph.size] = runner = backend.open_runner(graph)
                opened.callback(runner.close)
                with self._timing(graph.size):
                    warm_ups[graph.size] = prove(bundle, graph, backend, runner, warm_ups.get(graph.size))
            opened.pop_all()

    @property
    def patience(self) -> float:
        """The seconds after which a call is taken to hang."""
        return GRACE + 2 * max(self._seconds.values())

    def __call__(self, frame: Any, out: Any = None, stream: Any = None) -> Any:
        """The restored frame, complete when this returns: in `out`, or else in a new array beside `frame`.

        `frame` is a uint8 NumPy array, or a device array. For a device array, `stream` is the CUDA stream to work on.
        """
        require_own_process(self._pid)
        try:
            with self._lock:
                if self._is_closed:
                    raise FairweatherError("this restorer is closed")
                on_host = isinstance(frame, np.ndarray) or not is_on_device(frame)
                result, finite = self._run_on_host(frame, out) if on_host else self._run_on_device(frame, out, stream)
        finally:
            if self._is_closed:
                self.close(timeout=0)
        if not finite:
            raise NonFiniteError("the network gave NaN or infinity for this frame; rebuild with --frames like it")
        return result

    def require_device_arrays(self) -> None:
        if not self.takes_device_arrays:
            raise FrameError(
                f"device arrays need a TensorRT backend, and this one is {self.backend}; pass a NumPy array"
            )

    def close(self, timeout: float | None = None) -> bool:
        """Waits for a call in progress, unless it hangs. Then it returns False, and that call closes it if it ends."""
        self._is_closed = True
        if os.getpid() != self._pid or not self._lock.acquire(timeout=self.patience if timeout is None else timeout):
            return False
        try:
            while self._runners:
                self._runners.popitem()[1].close()
        finally:
            self._lock.release()
        return True

    def __enter__(self) -> Camera:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _timing(self, size: Size) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[size] = time.monotonic() - start

    def _run_on_host(self, frame: Any, out: Any) -> tuple[Any, bool]:
        size = self.shapes.size_of(frame)
        if out is not None:
            if not isinstance(out, np.ndarray):
                raise FrameError("for a host frame, out must be a NumPy array")
            self.shapes.check_out(out, size, out.flags.writeable)
        with self._timing(size):
            return self._runners[size].run(frame, out)

    def _run_on_device(self, frame: Any, out: Any, stream: Any) -> tuple[Any, bool]:
        self.require_device_arrays()
        if out is not None and not is_on_device(out):
            raise FrameError("for a device frame, out must be a device array")
        handle = stream_handle(stream)
        source = view_of(frame, handle)
        size = self.shapes.size_of(source)
        runner = cast("CudaRunner", self._runners[size])
        out = runner.new_result() if out is None else out
        target = view_of(out, handle)
        self.shapes.check_out(target, size, not target.read_only)
        with self._timing(size):
            return out, runner.run_on_device(source, target, handle)
