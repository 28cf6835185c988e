"""A bundle's ONNX graphs on ONNX Runtime, on the CPU or on CUDA."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.backends.devices import Gpu
from runtime.backends.table import BackendKind
from runtime.bundle.field_steps import STEPS, Layout, StepName, step_file
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.errors import BackendError, install_hint
from runtime.frames import Frame

_STEP_THREADS = 4
_CUDA = "CUDAExecutionProvider"
_CUDA_ADVICE = (
    "\nThe cuda backend runs every node on the GPU, or none. It needs CUDA, cuDNN and the onnxruntime-gpu that the gpu "
    'extra installs, on Python 3.11 or later. Otherwise build an engine, or choose the "cpu" backend'
)


def has_cuda_provider() -> bool:
    if importlib.util.find_spec("onnxruntime") is None:
        return False
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()


def session_options(saves_memory: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # No single block of memory for the whole graph: it would come on top of the first run's, and double the peak.
    options.enable_mem_pattern = False
    if saves_memory:
        # Free each map after its last reader. By default it is kept for a later one of its shape, however much later.
        options.enable_mem_reuse = False
        # Run nodes in the order written. The default leaves side branches to the end, and keeps every map they read.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    # Run Q/DQ as written, as the gate judged it. The CPU's integer kernels can saturate.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def options_for(path: Path) -> Any:
    """Saving memory takes a third off the peak of a graph that sorts, in the same time. It slows others by up to 8%."""
    return session_options(saves_memory=b"TopK" in path.read_bytes())


def open_graph(
    path: Path, gpu: Gpu | None, options: Any = None, may_use_cpu: bool = False, content: bytes | None = None
) -> Any:
    """From `content`, if that is given."""
    import onnxruntime

    options, providers, advice = options or options_for(path), list[Any](["CPUExecutionProvider"]), ""
    if gpu:
        if hasattr(onnxruntime, "preload_dlls"):  # From 1.21. It finds the CUDA and cuDNN that pip installed.
            onnxruntime.preload_dlls()
        if not may_use_cpu:  # By default a node that has no CUDA kernel runs on the CPU, with a copy each way.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers, advice = [(_CUDA, {"device_id": gpu.index, "use_tf32": 0})], _CUDA_ADVICE
    try:
        session = onnxruntime.InferenceSession(content or path, options, providers, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise BackendError(f"ONNX Runtime cannot load {path.name}: {error}{advice}") from error
    if gpu and _CUDA not in session.get_providers():
        raise BackendError('ONNX Runtime cannot start CUDA; check CUDA and cuDNN, or choose the "cpu" backend')
    return session


class OnnxBackend:
    def __init__(self, bundle: Bundle, kind: BackendKind, gpu: Gpu | None) -> None:
        if gpu and not has_cuda_provider():
            raise BackendError(f"the cuda backend needs onnxruntime-gpu in place of onnxruntime; {install_hint('gpu')}")
        if importlib.util.find_spec("onnxruntime") is None:
            raise BackendError(f"the cpu backend needs onnxruntime; {install_hint('cpu')}")
        import onnxruntime

        self.kind, self.version, self.gpu = kind, onnxruntime.__version__, gpu
        self.candidate, self._files = next(iter(bundle.manifest.candidates.values())), bundle.manifest.files
        self._weights, graphs = bundle.manifest.weights, bundle.manifest.graphs
        # ONNX Runtime maps the weights' file into memory, so it gets a copy that nothing else can change.
        with tempfile.TemporaryDirectory() as folder:
            for name in (self._weights, *(graph.onnx for graph in graphs)):
                Path(folder, name).write_bytes(bundle.read(name))
            self._sessions = {graph.size: open_graph(Path(folder, graph.onnx), gpu) for graph in graphs}
        self.has_steps = bundle.manifest.video is not None
        self._step_graphs = {name: bundle.read(name) for name in bundle.manifest.field_files if name.endswith(".onnx")}

    def identity(self, graph: Graph) -> str:
        return f"{self._files[graph.onnx]} {self._files[self._weights]} {self.kind.name} {self.version} {self.gpu}"

    def file(self, graph: Graph) -> str:
        return graph.onnx

    def open_runner(self, graph: Graph) -> OnnxRunner:
        return OnnxRunner(self._sessions[graph.size])

    def open_step(self, layout: Layout, name: StepName) -> OnnxStep:
        file = step_file(layout.size, name)
        return OnnxStep(Path(file), name, self.gpu, self._step_graphs[file])

    def close(self) -> None:
        self._sessions.clear()


class OnnxRunner:
    uses_cuda_graph = False

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, frame: Frame, out: NDArray[Any] | None) -> tuple[NDArray[Any], bool]:
        try:
            restored, finite = self._session.run(["restored", "finite"], {"frame": np.ascontiguousarray(frame)})
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        if out is not None:
            np.copyto(out, restored)
        return restored if out is None else out, bool(finite[0])

    def close(self) -> None:
        self._session = None


class OnnxStep:
    def __init__(self, path: Path, name: StepName, gpu: Gpu | None = None, content: bytes | None = None) -> None:
        options = session_options(saves_memory=False)
        # A step is bound by memory, and runs beside the network: more threads, or ones that spin, only take its CPU.
        options.intra_op_num_threads = min(_STEP_THREADS, len(os.sched_getaffinity(0)))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = open_graph(path, gpu, options, content=content)
        self._output_name = STEPS[name][1]

    def run(self, inputs: Mapping[str, Any], out: Any) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        try:
            binding = self._session.io_binding()
            for name, array in arrays.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output(self._output_name, "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)
            self._session.run_with_iobinding(binding)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error

    def close(self) -> None:
        self._session = None
