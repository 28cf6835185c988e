"""Frames of one size on a backend that takes device arrays. The frames themselves may be on the host or the GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.backends import cuda
from runtime.backends.device_arrays import DeviceArray, stream_handle
from runtime.backends.devices import Gpu
from runtime.bundle.field_steps import Layout, Tensor
from runtime.bundle.formats import Rows, colour_rows
from runtime.frames import Frame
from runtime.video.host_frames import HostFrames


class DeviceFrames(HostFrames):
    def __init__(self, layout: Layout, gpu: Gpu) -> None:
        super().__init__(layout)
        self._context = cuda.Context(gpu.index)
        self._pools: dict[Tensor, cuda.ArrayPool] = {}
        #: Each thread has its own stream and pinned memory, so that it waits for no other thread's work.
        self._thread = threading.local()

        frame, result = layout.tensor("frame").empty(), layout.tensor("result").empty()
        frame_rows, result_rows = self._rows, layout.scale * self._rows
        if self._formats.is_bayer:  # A pixel's colours come from its neighbours too.
            frame_rows = (frame_rows.clip(1, layout.size.height - 2)[:, None] + [-1, 0, 1]).ravel()
        elif self._formats.input == "nv12":
            frame_rows = np.append(frame_rows, colour_rows(frame, frame_rows))
        if self._formats.output == "tensor":
            result_rows = (layout.result_size.height * np.arange(3)[:, None] + result_rows).ravel()
        self._frame_spans = _spans(frame_rows, frame[0].nbytes)
        self._result_spans = _spans(result_rows, (result[0, 0] if result.dtype != np.uint8 else result[0]).nbytes)

    def keep(self, frame: Any, stream: Any) -> Any:
        if isinstance(frame, np.ndarray):
            return super().keep(frame, stream)
        kept, source, handle = self.empty("frame"), frame.rows(), stream_handle(stream)
        with self._context.finishing(handle):
            if frame.stream not in (None, handle):
                cuda.call("cuStreamSynchronize", frame.stream)
            cuda.copy_rows((kept.address, frame.row_bytes), source, frame.shape[0], frame.row_bytes, handle)
        return kept

    def to_backend(self, array: Any) -> DeviceArray:
        if not isinstance(array, np.ndarray):
            return array
        tensor = Tensor(array.shape, array.dtype)
        pinned, uploaded, stream = self._pinned(tensor), self._take(tensor), self._stream().handle
        np.copyto(pinned, array)
        with self._context.finishing(stream):
            cuda.call("cuMemcpyHtoDAsync", uploaded.address, pinned.ctypes.data, pinned.nbytes, stream)
        return uploaded

    def to_host(self, array: Any) -> NDArray[Any]:
        return self._download(array).copy()

    def empty(self, name: str) -> DeviceArray:
        return self._take(self.layout.tensor(name))

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any:
        return camera(frame) if isinstance(frame, np.ndarray) else camera(frame, self.empty("result"), self._stream())

    def raw(self, frame: Any) -> Any:
        if isinstance(frame, np.ndarray):
            return super().raw(frame)
        return self.to_backend(super().raw(self._download(frame)))

    def frame_rows(self, frame: Any) -> Frame:
        return super().frame_rows(self._download(frame, self._frame_spans))

    def result_rows(self, result: Any) -> Frame:
        return super().result_rows(self._download(result, self._result_spans))

    def _download(self, array: Any, spans: list[tuple[int, int]] | None = None) -> NDArray[Any]:
        """Into this thread's pinned memory, which its next call overwrites. With `spans`, only those bytes."""
        if isinstance(array, np.ndarray):
            return array
        pinned, stream = self._pinned(Tensor(array.shape, array.dtype)), self._stream().handle
        with self._context.finishing(stream):
            for start, length in spans or [(0, pinned.nbytes)]:
                cuda.call("cuMemcpyDtoHAsync", pinned.ctypes.data + start, array.address + start, length, stream)
        return pinned

    def _take(self, tensor: Tensor) -> DeviceArray:
        tensor = Tensor(tensor.shape, np.dtype(tensor.dtype))
        return self._pools.setdefault(tensor, cuda.ArrayPool(self._context, *tensor)).take()

    def _pinned(self, tensor: Tensor) -> NDArray[Any]:
        arrays = vars(self._thread).setdefault("pinned", {})
        if tensor not in arrays:
            with self._context.current():
                arrays[tensor] = cuda.pinned_array(self._context, *tensor)
        return arrays[tensor]

    def _stream(self) -> cuda.Stream:
        if not hasattr(self._thread, "stream"):
            with self._context.current():
                self._thread.stream = cuda.Stream(self._context)
        return self._thread.stream


def _spans(rows: Rows, row_bytes: int) -> list[tuple[int, int]]:
    """The first byte and the length of each run of these rows."""
    rows = np.unique(rows)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [(int(run[0]) * row_bytes, len(run) * row_bytes) for run in runs]
