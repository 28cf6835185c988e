"""The GPUs and the TensorRTs that this machine has."""

from __future__ import annotations

import ctypes
import importlib
from dataclasses import dataclass
from types import ModuleType

from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.errors import BackendError

#: CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE.
_NO_GPU = (34, 100)
#: As CUDA numbers the attributes of a device.
_MULTIPROCESSORS, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    compute_capability: str
    #: The newest CUDA that the driver serves, such as "13.0".
    driver: str
    uuid: str
    #: The Orins share a compute capability and a name, and differ in this.
    multiprocessors: int


def import_tensorrt(flavour: Flavour) -> ModuleType | None:
    tensorrt = TENSORRTS[flavour]
    try:
        return importlib.import_module(tensorrt.module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == tensorrt.module:
            return None
        raise BackendError(f"{tensorrt.title} is installed but does not load: {error}") from error


def find_gpus() -> list[Gpu]:
    """The NVIDIA GPUs. It asks the driver itself, so a GPU is seen even where its Python packages are missing."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    status = driver.cuInit(0)
    if status in _NO_GPU:
        return []

    def check(status: int) -> None:
        if status:
            raise BackendError(f"the NVIDIA driver fails with CUDA error {status}; mend it, or choose the cpu backend")

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        check(getattr(driver, function)(ctypes.byref(value), *arguments))
        return value.value

    check(status)
    version, gpus = number("cuDriverGetVersion"), []
    for index in range(number("cuDeviceGetCount")):
        device, name, uuid = number("cuDeviceGet", index), ctypes.create_string_buffer(256), (ctypes.c_char * 16)()
        check(driver.cuDeviceGetName(name, len(name), device))
        check(driver.cuDeviceGetUuid(uuid, device))
        major, minor = (number("cuDeviceGetAttribute", part, device) for part in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        cuda = f"{version // 1000}.{version % 1000 // 10}"
        multiprocessors = number("cuDeviceGetAttribute", _MULTIPROCESSORS, device)
        gpus.append(Gpu(index, name.value.decode(), f"{major}.{minor}", cuda, uuid.raw.hex(), multiprocessors))
    return gpus
