"""What the live pipeline does with a frame besides restoring it, for frames of one size on the GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from runtime.backends import cuda, cuda_kernels
from runtime.backends.device_arrays import DeviceArray, DeviceView, stream_handle
from runtime.backends.devices import Gpu
from runtime.bundle.formats import Formats
from runtime.frames import Size
from runtime.live.host_frames import compared_rows


def kernel_source(formats: Formats, size: Size, scale: int) -> str:
    matrix, zero = formats.yuv_to_rgb()
    definitions = {
        "WIDTH": size.width,
        "HEIGHT": size.height,
        "SCALE": scale,
        "ROWS": compared_rows(size).tolist(),
        "BGR_IN": formats.input == "bgr",
        "BGR_OUT": formats.output == "bgr",
        "TENSOR": formats.output == "tensor",
        "YUV": formats.is_yuv,
        "NV12": formats.input == "nv12",
        "LUMA_BYTE": formats.luma_byte,
        "YUV_MATRIX": matrix.tolist(),
        "YUV_ZERO": zero.tolist(),
        "BAYER": formats.is_bayer,
        "MOSAIC": formats.is_bayer and formats.mosaic.tolist(),
    }
    return cuda_kernels.with_definitions(Path(__file__).with_name("frames.cu"), definitions)


class _Lane:
    """A thread's own stream, so that it waits for no other thread's work."""

    def __init__(self, context: cuda.Context) -> None:
        with context.current():
            self.stream, self.total = cuda.Stream(context), cuda.Buffer(context, (1,), np.uint32)


class DeviceFrames:
    """No pixel crosses to the host."""

    def __init__(self, formats: Formats, size: Size, scale: int, gpu: Gpu) -> None:
        self._context = context = cuda.Context(gpu.index)
        self._size, self._result_size, self._rows = size, size.times(scale), len(compared_rows(size))
        self._frames = cuda.ArrayPool(context, formats.input_shape(size), np.uint8)
        self._results = cuda.ArrayPool(context, formats.output_shape(self._result_size), formats.output_dtype)
        self._threads = threading.local()
        code = cuda_kernels.compile_kernels(kernel_source(formats, size, scale), gpu.compute_capability)
        with context.current():
            self._kernels = cuda_kernels.Kernels(context, code, ("raw", "change"))

    def keep(self, frame: DeviceView, stream: Any) -> DeviceArray:
        kept, source, handle = self._frames.take(), frame.rows(), stream_handle(stream)
        with self._context.finishing(handle):
            if frame.stream not in (None, handle):
                cuda.call("cuStreamSynchronize", frame.stream)
            cuda.copy_rows((kept.address, frame.row_bytes), source, frame.shape[0], frame.row_bytes, handle)
        return kept

    def restore(self, camera: Callable[..., Any], frame: DeviceArray) -> DeviceArray:
        return camera(frame, self._results.take(), self._lane().stream)

    def raw(self, frame: DeviceArray) -> DeviceArray:
        result, stream = self._results.take(), self._lane().stream.handle
        with self._context.finishing(stream):
            self._kernels.launch("raw", *self._result_size, (frame.address, result.address), stream)
        return result

    def change(self, frame: DeviceArray, result: DeviceArray) -> float:
        lane, width = self._lane(), self._size.width
        lane.total.host[0], stream = 0, lane.stream.handle
        with self._context.finishing(stream):
            lane.total.upload(stream)
            self._kernels.launch(
                "change", width, self._rows, (frame.address, result.address, lane.total.address), stream
            )
            lane.total.download(stream)
        return int(lane.total.host[0]) / (3 * width * self._rows)

    def _lane(self) -> _Lane:
        if not hasattr(self._threads, "lane"):
            self._threads.lane = _Lane(self._context)
        return self._threads.lane
