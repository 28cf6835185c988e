"""Small CUDA kernels of our own, compiled by NVRTC when they are first needed."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from runtime.backends import cuda
from runtime.errors import BackendError

_BLOCK = 256


def _call(name: str, *arguments: Any) -> Any:
    try:
        status, *results = getattr(nvrtc, name)(*arguments)
    except RuntimeError as error:  # The library is missing.
        raise BackendError(f"device frames need NVRTC, which JetPack and the TensorRT extras bring: {error}") from error
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BackendError(f"{name} failed with {status.name}")
    return results[0] if results else None


def with_definitions(path: Path, definitions: Mapping[str, Any]) -> str:
    """The source, after a macro for each number or nested list of numbers."""
    braces = str.maketrans("[]", "{}")
    lines = (f"#define {name} {int(x) if isinstance(x, bool) else x}\n" for name, x in definitions.items())
    return "".join(lines).translate(braces) + path.read_text()


def compile_kernels(source: str, compute_capability: str) -> bytes:
    program = _call("nvrtcCreateProgram", source.encode(), b"kernels.cu", 0, [], [])
    try:
        _call("nvrtcCompileProgram", program, 1, [f"-arch=sm_{compute_capability.replace('.', '')}".encode()])
        _call("nvrtcGetCUBIN", program, code := bytearray(_call("nvrtcGetCUBINSize", program)))
    finally:
        _call("nvrtcDestroyProgram", program)
    return bytes(code)


class Kernels:
    """Made with `context` current."""

    def __init__(self, context: cuda.Context, code: bytes, names: tuple[str, ...]) -> None:
        module = cuda.call("cuModuleLoadData", code)
        context.release_with(self, "cuModuleUnload", module)
        self._functions = {name: cuda.call("cuModuleGetFunction", module, name.encode()) for name in names}

    def launch(self, name: str, columns: int, rows: int, addresses: tuple[int, ...], stream: int) -> None:
        grid, arguments = (-(-columns // _BLOCK), rows, 1), (addresses, (ctypes.c_void_p,) * len(addresses))
        cuda.call("cuLaunchKernel", self._functions[name], *grid, _BLOCK, 1, 1, 0, stream, arguments, 0)
