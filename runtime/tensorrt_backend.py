"""A bundle's engines on classic TensorRT or TensorRT-RTX."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from runtime import cuda
from runtime.bundle import Bundle
from runtime.cuda_lane import CudaLane
from runtime.devices import TENSORRTS, Gpu
from runtime.errors import BackendError
from runtime.files import cache_folder, write_to_cache
from runtime.manifest import Engine, Graph
from runtime.sizes import Size


@cache
def _logger(tensorrt: ModuleType) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return tensorrt.Logger(tensorrt.Logger.WARNING)


class TensorRtBackend:
    def __init__(self, bundle: Bundle, engines: Mapping[Size, Engine], tensorrt: ModuleType, gpu: Gpu) -> None:
        flavour = next(iter(engines.values())).tensorrt
        self.name, self.version = TENSORRTS[flavour].backend, tensorrt.__version__
        self.gpu: Gpu | None = gpu
        self._bundle, self._tensorrt, self._is_rtx = bundle, tensorrt, flavour == "rtx"
        self._plans = {size: bundle.file(engine.file) for size, engine in engines.items()}
        self._context = cuda.Context(gpu.index)
        #: TensorRT-RTX's settings and compiled kernels, for each size.
        self._compiled: dict[Size, tuple[Any, Any]] = {}
        with self._context.current():
            self._runtime = tensorrt.Runtime(_logger(tensorrt))
            self._engines = {size: self._load(plan) for size, plan in self._plans.items()}

    def identity(self, graph: Graph) -> str:
        return f"{self._bundle.manifest.files[self._plans[graph.size].name]} {self.name} {self.version} {self.gpu}"

    def open_lane(self, graph: Graph) -> CudaLane:
        engine, is_first = self._engines[graph.size], graph.size not in self._compiled
        with self._context.current():
            if self._is_rtx and is_first:
                self._compiled[graph.size] = self._open_kernel_cache(engine, graph)
            settings = self._compiled[graph.size][:1] if self._is_rtx else ()
            if (execution := engine.create_execution_context(*settings)) is None:
                raise BackendError(f"{self.name} cannot make an execution context; the GPU may be out of memory")
            manifest = self._bundle.manifest
            lane = CudaLane(self._context, execution, manifest.formats, graph.size, manifest.scale)
            if self._is_rtx and is_first:  # The lane has run once, so the kernels are compiled.
                write_to_cache(self._kernel_file(graph), bytes(self._compiled[graph.size][1].serialize()))
        return lane

    def close(self) -> None:
        with self._context.current():
            self._compiled.clear()
            self._engines.clear()
            self._runtime = None

    def _load(self, path: Path) -> Any:
        plan, reasons = path.read_bytes(), "see its log above"
        validity, flags = self._runtime.get_engine_validity(plan) if self._is_rtx else (None, 0)
        if self._is_rtx and validity == self._tensorrt.EngineValidity.INVALID:
            known = self._tensorrt.EngineInvalidityDiagnostics.__members__
            reasons = ", ".join(name for name, flag in known.items() if flags & flag.value)
        elif (engine := self._runtime.deserialize_cuda_engine(plan)) is not None:
            return engine
        raise BackendError(
            f"{self.name} refuses {path} ({reasons}); to rebuild it, delete it and run: "
            + self._bundle.finishing_command("local")
        )

    def _open_kernel_cache(self, engine: Any, graph: Graph) -> tuple[Any, Any]:
        settings = engine.create_runtime_config()
        kernels = settings.create_runtime_cache()
        with suppress(OSError):
            kernels.deserialize(self._kernel_file(graph).read_bytes())  # It ignores a stale or damaged one.
        settings.set_runtime_cache(kernels)
        return settings, kernels

    def _kernel_file(self, graph: Graph) -> Path:
        return cache_folder("kernels") / hashlib.sha256(self.identity(graph).encode()).hexdigest()
