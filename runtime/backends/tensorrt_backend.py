"""Engines on classic TensorRT or TensorRT-RTX."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from runtime.backends import cuda, devices
from runtime.backends.cuda_runner import CudaRunner
from runtime.backends.cuda_step import CudaStep
from runtime.backends.devices import Gpu
from runtime.backends.table import TENSORRTS, BackendKind
from runtime.bundle.field_steps import STEPS, Layout, StepName
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.bundle.manifest import Engine, Graph
from runtime.cache import cache_entry, read_from_cache, write_to_cache
from runtime.errors import BackendError
from runtime.frames import Size


@cache
def _logger(tensorrt: ModuleType) -> Any:
    """One logger for the process: TensorRT keeps the first that it is given for good."""
    return tensorrt.Logger(tensorrt.Logger.WARNING)


class LoadedEngine:
    """An engine file on a GPU. Its runners share its weights."""

    def __init__(self, path: Path, kind: BackendKind, gpu: Gpu, content: bytes | None = None) -> None:
        assert kind.flavour is not None
        tensorrt: Any = devices.import_tensorrt(kind.flavour)
        content = content or path.read_bytes()
        #: All that decides its results: the file, the library, the device and the driver.
        self.identity = f"{hashlib.sha256(content).hexdigest()} {kind.name} {tensorrt.__version__} {gpu}"
        self._kind, self._context = kind, cuda.Context(gpu.index)
        self._kernel_file = cache_entry("kernels", self.identity)
        self._kernels: Any = None
        self._kernels_are_new = kind.compiles_on_load
        with self._context.current():
            if kind.has_stock_plugins:
                tensorrt.init_libnvinfer_plugins(_logger(tensorrt), "")
            self._runtime = tensorrt.Runtime(_logger(tensorrt))
            reasons = self._why_invalid(tensorrt, content) if kind.compiles_on_load else ""
            self._engine: Any = None if reasons else self._runtime.deserialize_cuda_engine(content)
            if self._engine is None:
                raise BackendError(f"{kind.name} refuses {path} ({reasons or 'see its log above'})")
            self._settings = [self._settings_with_kernel_cache()] if kind.compiles_on_load else []

    @property
    def aux_streams(self) -> int:
        return self._engine.num_aux_streams

    def open_runner(self, formats: Formats, size: Size, scale: int) -> CudaRunner:
        with self._context.current():
            runner = CudaRunner(self._context, self._new_execution(), formats, size, scale, self.aux_streams)
            if self._kernels_are_new:  # The runner has run once, so they are compiled.
                write_to_cache(self._kernel_file, bytes(self._kernels.serialize()))
                self._kernels_are_new = False
        return runner

    def open_step(self, name: StepName) -> CudaStep:
        with self._context.current():
            return CudaStep(self._context, self._new_execution(), output_name=STEPS[name][1])

    def close(self) -> None:
        with self._context.current():
            self._settings, self._kernels, self._engine, self._runtime = [], None, None, None

    def _new_execution(self) -> Any:
        execution = self._engine.create_execution_context(*self._settings)
        if execution is None:
            raise BackendError(f"{self._kind.name} cannot make an execution context; the GPU may be out of memory")
        return execution

    def _why_invalid(self, tensorrt: Any, content: bytes) -> str:
        validity, flags = self._runtime.get_engine_validity(content)
        if validity != tensorrt.EngineValidity.INVALID:
            return ""
        known = tensorrt.EngineInvalidityDiagnostics.__members__
        return ", ".join(name for name, flag in known.items() if flags & flag.value) or "invalid"

    def _settings_with_kernel_cache(self) -> Any:
        settings = self._engine.create_runtime_config()
        self._kernels = settings.create_runtime_cache()
        stored = read_from_cache(self._kernel_file)
        if stored:
            self._kernels.deserialize(stored)  # It ignores a stale one.
        settings.set_runtime_cache(self._kernels)
        return settings


class TensorRtBackend:
    def __init__(self, bundle: Bundle, engines: Mapping[Size, Engine], gpu: Gpu) -> None:
        first = next(iter(engines.values()))
        self.kind, self.version, self._manifest = TENSORRTS[first.tensorrt], first.version, bundle.manifest
        self.candidate = bundle.manifest.candidates[first.candidate]
        self.gpu: Gpu | None = gpu
        self._files = {size: engine.file for size, engine in engines.items()}
        try:
            self._engines = {
                size: LoadedEngine(bundle.path / engine.file, self.kind, gpu, bundle.read(engine.file))
                for size, engine in engines.items()
            }
        except BackendError as error:
            command = bundle.finishing_command("local")
            raise BackendError(f"{error}; to build one that this machine takes, run: {command}") from error
        self.has_steps = all(engine.step_files.keys() == STEPS.keys() for engine in engines.values())
        self._step_files = {
            (size, name): (bundle.path / file, bundle.read(file))
            for size, engine in engines.items()
            for name, file in engine.step_files.items()
        }
        self._step_engines: dict[tuple[Size, StepName], LoadedEngine] = {}
        self._loading = threading.Lock()

    def identity(self, graph: Graph) -> str:
        return self._engines[graph.size].identity

    def file(self, graph: Graph) -> str:
        return self._files[graph.size]

    def open_runner(self, graph: Graph) -> CudaRunner:
        return self._engines[graph.size].open_runner(self._manifest.formats, graph.size, self._manifest.scale)

    def open_step(self, layout: Layout, name: StepName) -> CudaStep:
        assert self.gpu is not None
        key = layout.size, name
        with self._loading:
            if key not in self._step_engines:
                path, content = self._step_files[key]
                self._step_engines[key] = LoadedEngine(path, self.kind, self.gpu, content)
            return self._step_engines[key].open_step(name)

    def close(self) -> None:
        for engine in (*self._engines.values(), *self._step_engines.values()):
            engine.close()
        self._engines.clear()
        self._step_engines.clear()
