"""The CUDA driver calls that the runtime makes, on the primary context that PyTorch and CuPy use too."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runtime.backends.device_arrays import DeviceArray
from runtime.errors import BackendError, install_hint

try:
    from cuda.bindings import driver
except ImportError as error:
    raise BackendError(
        f"TensorRT needs cuda-bindings; {install_hint('tensorrt')} (on a Jetson, jetpack6 or 7)"
    ) from error


class CudaError(BackendError):
    def __init__(self, function: str, status: Any) -> None:
        super().__init__(f"{function} failed with {status.name}")
        self.status = status


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(name, status)
    return results[0] if results else None


class Context:
    """A GPU's primary context. Any thread may use it, and it lasts as long as anything that was made in it."""

    def __init__(self, index: int) -> None:
        call("cuInit", 0)
        self.index, device = index, call("cuDeviceGet", index)
        self._handle = call("cuDevicePrimaryCtxRetain", device)
        weakref.finalize(self, driver.cuDevicePrimaryCtxRelease, device).atexit = False

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    @contextmanager
    def finishing(self, stream: int) -> Iterator[None]:
        """Current within the block, and waits for the stream at its end, after a fault too."""
        with self.current():
            try:
                yield
            finally:
                call("cuStreamSynchronize", stream)

    def release_with(self, owner: object, function: str, handle: Any) -> None:
        def release() -> None:
            with suppress(BackendError), self.current():
                call(function, handle)

        weakref.finalize(owner, release).atexit = False


class DeviceMemory:
    def __init__(self, context: Context, size: int) -> None:
        self.address, self.size = int(call("cuMemAlloc", size)), size
        context.release_with(self, "cuMemFree", self.address)


class ArrayPool:
    """Device arrays of one shape. An array's memory is reused once all have dropped it, and not before."""

    def __init__(self, context: Context, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._context, self._shape, self._dtype = context, shape, np.dtype(dtype)
        self._spare: list[DeviceMemory] = []

    def take(self) -> DeviceArray:
        try:
            memory = self._spare.pop()
        except IndexError:
            with self._context.current():
                memory = DeviceMemory(self._context, math.prod(self._shape) * self._dtype.itemsize)
        array = DeviceArray(memory.address, self._shape, self._dtype, self._context.index)
        weakref.finalize(array, self._spare.append, memory)
        return array


def pinned_array(context: Context, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Host memory that the GPU copies to and from without the CPU."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    address = int(call("cuMemHostAlloc", size, 0))
    memory = (ctypes.c_byte * size).from_address(address)
    context.release_with(memory, "cuMemFreeHost", address)
    return np.ctypeslib.as_array(memory).view(dtype).reshape(shape)


class Buffer:
    """One of an engine's tensors on the device, with its twin in pinned host memory."""

    def __init__(self, context: Context, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.host = pinned_array(context, shape, dtype)
        self._memory = DeviceMemory(context, self.host.nbytes)
        self.address, self._host_address = self._memory.address, self.host.ctypes.data

    def upload(self, stream: int) -> None:
        call("cuMemcpyHtoDAsync", self.address, self._host_address, self.host.nbytes, stream)

    def download(self, stream: int) -> None:
        call("cuMemcpyDtoHAsync", self._host_address, self.address, self.host.nbytes, stream)


class Stream:
    def __init__(self, context: Context) -> None:
        self.handle = int(call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        context.release_with(self, "cuStreamDestroy", self.handle)


class CudaGraph:
    """Captured launches, to be replayed. It holds addresses, not memory: its owner keeps the buffers alive."""

    def __init__(self, context: Context, stream: int, enqueue: Callable[[int], None]) -> None:
        # Thread-local, so that other cameras and other libraries can go on using CUDA meanwhile.
        call("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        graph = None
        try:
            try:
                enqueue(stream)
            finally:
                graph = call("cuStreamEndCapture", stream)
            self._executable = call("cuGraphInstantiate", graph, 0)
            context.release_with(self, "cuGraphExecDestroy", self._executable)
        finally:
            if graph is not None:
                call("cuGraphDestroy", graph)

    def launch(self, stream: int) -> None:
        call("cuGraphLaunch", self._executable, stream)


def copy_rows(target: tuple[int, int], source: tuple[int, int], rows: int, row_bytes: int, stream: int) -> None:
    """Copies between two places on the device, each an address and the bytes from one row to the next."""
    if target[1] == source[1] == row_bytes:
        call("cuMemcpyDtoDAsync", target[0], source[0], rows * row_bytes, stream)
        return
    copy = driver.CUDA_MEMCPY2D()
    copy.srcMemoryType = copy.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
    (copy.dstDevice, copy.dstPitch), (copy.srcDevice, copy.srcPitch) = target, source
    copy.Height, copy.WidthInBytes = rows, row_bytes
    try:
        call("cuMemcpy2DAsync", copy, stream)
    except CudaError as error:  # Within a device, CUDA may refuse a pitch that it did not choose itself.
        if error.status != driver.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise
        for row in range(rows):
            call("cuMemcpyDtoDAsync", target[0] + row * target[1], source[0] + row * source[1], row_bytes, stream)
