"""The hot path on a GPU: one execution context with its own stream, buffers and CUDA graph."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime import cuda
from runtime.device_arrays import DeviceArray, DeviceView
from runtime.errors import BackendError
from runtime.formats import Formats
from runtime.images import Frame
from runtime.sizes import Size

logger = logging.getLogger("fairweather.runtime")


class CudaLane:
    """Made with `context` current. The engine only ever sees the lane's own buffers, so its graph stays valid."""

    def __init__(self, context: cuda.Context, execution: Any, formats: Formats, size: Size, scale: int = 1) -> None:
        self._context, self._execution, self._stream = context, execution, cuda.Stream(context)
        self._host = {
            "frame": cuda.pinned_array(context, formats.input_shape(size), np.uint8),
            "restored": cuda.pinned_array(context, formats.output_shape(size.times(scale)), formats.output_dtype),
            "finite": cuda.pinned_array(context, (1,), np.int32),
        }
        self._device = {name: cuda.DeviceMemory(context, array.nbytes) for name, array in self._host.items()}
        self._spare_results: list[cuda.DeviceMemory] = []
        for name, memory in self._device.items():
            if not execution.set_tensor_address(name, memory.address):
                raise BackendError(f"the engine has no tensor {name!r}")

        # TensorRT finishes setting up on its first run, which therefore cannot be captured.
        self._captured: cuda.CapturedWork | None = None
        self.run(np.zeros_like(self._host["frame"]), None)
        self._captured = self._capture()

    @property
    def uses_cuda_graph(self) -> bool:
        return self._captured is not None

    def run(self, frame: Frame, out: NDArray[Any] | None) -> tuple[NDArray[Any], bool]:
        def upload(stream: int) -> None:
            memory = self._device["frame"]
            cuda.call("cuMemcpyHtoDAsync", memory.address, self._host["frame"].ctypes.data, memory.size, stream)

        np.copyto(self._host["frame"], frame)
        finite = self._execute(self._stream.handle, upload, lambda stream: self._download("restored", stream))
        out = np.empty_like(self._host["restored"]) if out is None else out
        np.copyto(out, self._host["restored"])
        return out, finite

    def run_on_device(self, frame: DeviceView, out: DeviceView, stream: int) -> bool:
        """Nothing crosses to the host but the flag."""
        source, target = frame.rows(), out.rows()

        def copy_in(stream: int) -> None:
            for pending in {frame.stream, out.stream} - {None, stream}:
                cuda.call("cuStreamSynchronize", pending)
            own = (self._device["frame"].address, frame.row_bytes)
            cuda.copy_rows(own, source, frame.shape[0], frame.row_bytes, stream)

        def copy_out(stream: int) -> None:
            own = (self._device["restored"].address, out.row_bytes)
            cuda.copy_rows(target, own, out.shape[0], out.row_bytes, stream)

        return self._execute(stream, copy_in, copy_out)

    def new_result(self) -> DeviceArray:
        """Its memory is reused once the caller has dropped it, and not before."""
        like = self._host["restored"]
        with self._context.current():
            memory = self._spare_results.pop() if self._spare_results else cuda.DeviceMemory(self._context, like.nbytes)
        result = DeviceArray(memory.address, like.shape, like.dtype, self._context.index)
        weakref.finalize(result, self._spare_results.append, memory)
        return result

    def close(self) -> None:
        with self._context.current():
            self._captured = self._execution = None
            del self._stream, self._spare_results, self._device, self._host

    def _execute(self, stream: int, before: Callable[[int], None], after: Callable[[int], None]) -> bool:
        with self._context.current():
            try:
                before(stream)
                (self._captured.launch if self._captured else self._enqueue)(stream)
                after(stream)
                self._download("finite", stream)
            finally:  # After a fault too: the next frame must not meet this one's copies.
                cuda.call("cuStreamSynchronize", stream)
        return bool(self._host["finite"][0])

    def _enqueue(self, stream: int) -> None:
        if not self._execution.execute_async_v3(stream):
            raise BackendError("TensorRT could not run the engine; see its log above")

    def _download(self, name: str, stream: int) -> None:
        memory = self._device[name]
        cuda.call("cuMemcpyDtoHAsync", self._host[name].ctypes.data, memory.address, memory.size, stream)

    def _capture(self) -> cuda.CapturedWork | None:
        stream, reason = self._stream.handle, "TensorRT-RTX says that it cannot be"
        try:
            if not hasattr(self._execution, "is_stream_capturable") or self._execution.is_stream_capturable(stream):
                return cuda.CapturedWork(self._context, stream, self._enqueue)
        except BackendError as error:
            reason = str(error)
        logger.warning(f"The engine is not captured in a CUDA graph ({reason}), so it runs plainly, and more slowly")
        return None
