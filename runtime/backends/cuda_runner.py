"""The hot path on a GPU: one execution context with its own stream, buffers and CUDA graph."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.backends import cuda
from runtime.backends.device_arrays import DeviceArray, DeviceView
from runtime.bundle.formats import Formats
from runtime.errors import BackendError
from runtime.frames import Frame, Size

logger = logging.getLogger("fairweather.runtime")


class CudaRunner:
    """Made with `context` current. The engine only ever sees the runner's own buffers, so its graph stays valid."""

    def __init__(
        self, context: cuda.Context, execution: Any, formats: Formats, size: Size, scale: int = 1, aux_streams: int = 0
    ) -> None:
        self._context, self._execution, self._stream = context, execution, cuda.Stream(context)
        # Our own, which are non-blocking. While TensorRT's are captured, other work on the default stream fails.
        self._aux_streams = [cuda.Stream(context) for _ in range(aux_streams)]
        self._frame = cuda.Buffer(context, formats.input_shape(size), np.uint8)
        self._restored = cuda.Buffer(context, formats.output_shape(size.times(scale)), formats.output_dtype)
        self._finite = cuda.Buffer(context, (1,), np.int32)
        self._results = cuda.ArrayPool(context, self._restored.host.shape, formats.output_dtype)
        for name, buffer in (("frame", self._frame), ("restored", self._restored), ("finite", self._finite)):
            if not execution.set_tensor_address(name, buffer.address):
                raise BackendError(f"the engine has no tensor {name!r}")

        # One plain run before the capture: TensorRT finishes setting up on its first.
        self._graph: cuda.CudaGraph | None = None
        self.run(np.zeros_like(self._frame.host), None)
        self._graph = self._capture()

    @property
    def uses_cuda_graph(self) -> bool:
        return self._graph is not None

    def run(self, frame: Frame, out: NDArray[Any] | None) -> tuple[NDArray[Any], bool]:
        stream = self._stream.handle
        np.copyto(self._frame.host, frame)
        with self._context.finishing(stream):
            self._frame.upload(stream)
            self._launch(stream)
            self._restored.download(stream)
            self._finite.download(stream)
        out = np.empty_like(self._restored.host) if out is None else out
        np.copyto(out, self._restored.host)
        return out, bool(self._finite.host[0])

    def run_on_device(self, frame: DeviceView, out: DeviceView, stream: int) -> bool:
        """Whether the result is finite. Nothing else crosses to the host."""
        source, target = frame.rows(), out.rows()
        with self._context.finishing(stream):
            for pending in {frame.stream, out.stream} - {None, stream}:
                cuda.call("cuStreamSynchronize", pending)
            cuda.copy_rows((self._frame.address, frame.row_bytes), source, frame.shape[0], frame.row_bytes, stream)
            self._launch(stream)
            cuda.copy_rows(target, (self._restored.address, out.row_bytes), out.shape[0], out.row_bytes, stream)
            self._finite.download(stream)
        return bool(self._finite.host[0])

    def new_result(self) -> DeviceArray:
        return self._results.take()

    def close(self) -> None:
        with self._context.current():
            self._graph = self._execution = None
            del self._stream, self._aux_streams, self._results, self._frame, self._restored, self._finite

    def _launch(self, stream: int) -> None:
        if self._graph:
            self._graph.launch(stream)
            return
        if self._aux_streams:  # They hold for the next launch alone.
            self._execution.set_aux_streams([aux.handle for aux in self._aux_streams])
        if not self._execution.execute_async_v3(stream):
            raise BackendError("TensorRT could not run the engine; see its log above")

    def _capture(self) -> cuda.CudaGraph | None:
        stream, reason = self._stream.handle, "TensorRT-RTX says that it cannot be"
        try:
            if not hasattr(self._execution, "is_stream_capturable") or self._execution.is_stream_capturable(stream):
                return cuda.CudaGraph(self._context, stream, self._launch)
        except BackendError as error:
            reason = str(error)
        logger.warning(f"The engine is not captured in a CUDA graph ({reason}), so it runs plainly, and more slowly")
        return None
