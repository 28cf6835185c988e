"""One of the field's small engines on a GPU, with its own execution context and stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from runtime.backends import cuda
from runtime.errors import BackendError


class CudaStep:
    """Made with `context` current. It works on the runtime's own device arrays in place, and copies host arrays."""

    def __init__(self, context: cuda.Context, execution: Any, output_name: str) -> None:
        self._context, self._execution, self._output_name = context, execution, output_name
        self._stream = cuda.Stream(context)
        self._buffers: dict[str, cuda.Buffer] = {}

    def run(self, inputs: Mapping[str, Any], out: Any) -> None:
        stream = self._stream.handle
        with self._context.finishing(stream):
            for name, array in inputs.items():
                buffer = self._bind(name, array)
                if buffer:
                    np.copyto(buffer.host, array)
                    buffer.upload(stream)
            output = self._bind(self._output_name, out)
            if not self._execution.execute_async_v3(stream):
                raise BackendError("TensorRT could not run the field's engine; see its log above")
            if output:
                output.download(stream)
        if output:
            np.copyto(out, output.host)

    def close(self) -> None:
        with self._context.current():
            self._execution = None
            del self._stream, self._buffers

    def _bind(self, name: str, array: Any) -> cuda.Buffer | None:
        """Returns the buffer that stands in for a host array."""
        buffer = None
        if isinstance(array, np.ndarray):
            if name not in self._buffers:
                self._buffers[name] = cuda.Buffer(self._context, array.shape, array.dtype)
            buffer = self._buffers[name]
        if not self._execution.set_tensor_address(name, (buffer or array).address):
            raise BackendError(f"the field's engine has no tensor {name!r}")
        return buffer
