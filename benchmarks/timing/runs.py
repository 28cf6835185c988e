"""One timed run on each backend. Each is opened in a process of its own, and imports only what it needs."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from benchmarks.timing.clock import seconds_of
from benchmarks.timing.harness import Run
from export.engines.builder import run_builder
from export.engines.targets import choose_toolchain
from onnx_graphs import shape_of
from runtime.backends import devices
from runtime.backends.choice import open_backend
from runtime.backends.device_arrays import DEFAULT_STREAM, DeviceView, view_of
from runtime.backends.onnx_backend import open_graph, options_for
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.frames import Frame, Size, to_frame


def timed_steps(before: Callable[[], Any], compute: Callable[[Any], Any], after: Callable[[Any], Any]) -> Run:
    """Each step returns only when its work on the device is done."""

    def run() -> tuple[float, float]:
        start = time.perf_counter()
        prepared = before()
        compute_start = time.perf_counter()
        result = compute(prepared)
        compute_end = time.perf_counter()
        after(result)
        return compute_end - compute_start, time.perf_counter() - start

    return run


def open_onnx(frame: Frame, threads: int, path: Path, gpu: devices.Gpu | None, formats: Formats | None) -> Run:
    """With no `formats` it is a stock export: ONNX Runtime's own defaults, and frames converted on the host."""
    import onnxruntime

    options = options_for(path) if formats else onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # No spinning into the next case's turn.
    session = open_graph(path, gpu, options, may_use_cpu=formats is None)
    device = "cuda" if gpu else "cpu"
    camera_frame = np.ascontiguousarray(formats.rgb_to_input(frame)) if formats else frame
    graph_input = session.get_inputs()[0]
    takes_half = graph_input.type == "tensor(float16)"

    def before() -> Any:
        array = camera_frame if formats else np.divide(frame.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")
        array = array.astype(np.float16) if takes_half else array
        binding = session.io_binding()
        binding.bind_ortvalue_input(graph_input.name, onnxruntime.OrtValue.ortvalue_from_numpy(array, device))
        for output in session.get_outputs():
            binding.bind_output(output.name, device)
        binding.synchronize_inputs()
        return binding, array  # The array must outlive the run.

    def compute(bound: Any) -> Any:
        binding, _ = bound
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding

    def after(binding: Any) -> Any:
        result = binding.copy_outputs_to_cpu()[0]
        return result if formats else to_frame(result[0].transpose(1, 2, 0))

    return timed_steps(before, compute, after)


def _device_run(runner: Any, frame: Frame, engine: object) -> Run:
    """Times a run with the frame on the device, and one from host to host. It keeps `engine` alive."""
    from runtime.backends import cuda

    context = cuda.Context(0)
    with context.current():
        memory = cuda.DeviceMemory(context, frame.nbytes)
        pinned = cuda.pinned_array(context, frame.shape, frame.dtype)
        np.copyto(pinned, frame)
        cuda.call("cuMemcpyHtoDAsync", memory.address, pinned.ctypes.data, frame.nbytes, DEFAULT_STREAM)
        cuda.call("cuStreamSynchronize", DEFAULT_STREAM)
    source = DeviceView(memory.address, frame.shape, frame.dtype, None, owner=(memory, engine))
    target = view_of(runner.new_result(), DEFAULT_STREAM)
    return lambda: (
        seconds_of(runner.run_on_device, source, target, DEFAULT_STREAM),
        seconds_of(runner.run, frame, None),
    )


def open_bundles_engine(frame: Frame, threads: int, path: Path, backend_name: str) -> Run:
    bundle, size = Bundle(path), Size.of(frame)
    backend = open_backend(bundle, backend_name, 0)
    runner = backend.open_runner(next(graph for graph in bundle.manifest.graphs if graph.size == size))
    return _device_run(runner, np.ascontiguousarray(bundle.manifest.formats.rgb_to_input(frame)), backend)


def open_new_engine(frame: Frame, threads: int, graph: Path, flavour: Flavour) -> Run:
    from runtime.backends.tensorrt_backend import LoadedEngine

    toolchain = choose_toolchain("local", flavour)
    assert toolchain is not None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "timed.engine")
        run_builder(graph, path, toolchain)
        engine = LoadedEngine(path, TENSORRTS[flavour], devices.find_gpus()[0])
    scale = shape_of(ir.load(graph).graph.outputs[0])[0] // len(frame)
    return _device_run(engine.open_runner(Formats(), Size.of(frame), scale), frame, engine)
