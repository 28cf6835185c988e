"""Arrays in GPU memory, taken and given by the CUDA array interface and by DLPack."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.errors import FrameError

#: CUDA's legacy default stream, as the driver, DLPack and the CUDA array interface all number it.
DEFAULT_STREAM = 1
_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class DeviceView:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: In bytes; None where the array is packed.
    strides: tuple[int, ...] | None
    read_only: bool = False
    #: Where work on the array may still be pending.
    stream: int | None = None
    #: Keeps the memory valid.
    owner: object = None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self) -> tuple[int, int]:
        """The address and the pitch. Rows may be padded, as a camera's often are, but each must be packed."""
        packed = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(self.shape))]
        strides = [p if n == 1 else s for n, s, p in zip(self.shape, self.strides or packed, packed, strict=True)]
        if strides[1:] != packed[1:] or strides[0] < packed[0]:
            raise FrameError(f"a device array must have packed rows, but its strides are {self.strides}; copy it first")
        return self.address, strides[0]


def is_on_device(array: Any) -> bool:
    if hasattr(array, "__cuda_array_interface__"):
        return True
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def stream_handle(stream: Any) -> int:
    """Of a stream from PyTorch, CuPy, PyCUDA or cuda-bindings, or a plain handle. None is the default stream."""
    for attribute in ("cuda_stream", "ptr", "handle"):
        stream = getattr(stream, attribute, stream)
    return DEFAULT_STREAM if stream is None else int(stream) or DEFAULT_STREAM


def view_of(array: Any, stream: int) -> DeviceView:
    """`stream` is the one that will use the array."""
    interface = getattr(array, "__cuda_array_interface__", None)
    # PyTorch's interface names no stream, so it is read by DLPack, which makes `stream` wait for PyTorch's own.
    if interface and ("stream" in interface or not hasattr(array, "__dlpack__")):
        address, read_only = interface["data"]
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        return DeviceView(
            int(address), shape, dtype, interface.get("strides"), read_only, interface.get("stream"), array
        )
    # The capsule is only borrowed: it releases the array when the view is dropped.
    try:
        capsule = array.__dlpack__(stream=stream)
    except BufferError as error:
        raise FrameError(f"this device array cannot be shared: {error}") from error
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    dtype = np.dtype(f"{_DLPACK_KINDS.get(tensor.code, 'V')}{tensor.bits // 8}")
    strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None
    return DeviceView(
        tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), dtype, strides, owner=capsule
    )


class DeviceArray:
    """A finished result on the GPU, for `torch.from_dlpack`, `cupy.asarray` and their like."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> None:
        self.address, self.shape, self.dtype, self.device = address, shape, dtype, device
        self._layout = {"shape": shape, "typestr": dtype.str, "data": (address, False), "strides": None, "version": 3}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._layout, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None) -> object:
        # NumPy makes the capsule, with the deleter that keeps this array alive. It never reads the memory.
        capsule = np.asarray(_AsIfOnHost(self, self._layout)).__dlpack__()
        tensor = _capsule_pointer(capsule, b"dltensor").contents
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def __array__(self, *_: object, **__: object) -> None:
        raise TypeError("this array is on the GPU; give it to torch.from_dlpack or cupy.asarray, or pass a host frame")


@dataclass
class _AsIfOnHost:
    owner: DeviceArray
    __array_interface__: dict[str, Any]
