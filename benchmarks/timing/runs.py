"""One timed run on each backend. Each is opened in a process of its own, and imports only what it needs."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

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

#: Restores one frame, and gives the seconds of the compute alone and from host frame to host frame.
Run = Callable[[], tuple[float, float]]


def timed_steps(before: Callable[[], Any], compute: Callable[[Any], Any], after: Callable[[Any], Any]) -> Run:
    """Each step returns only when its work on the device is done."""

    def run() -> tuple[float, float]:
        start, prepared = time.perf_counter(), before()
        began, result = time.perf_counter(), compute(prepared)
        ended, _ = time.perf_counter(), after(result)
        return ended - began, time.perf_counter() - start

    return run


def open_onnx(frame: Frame, threads: int, path: Path, gpu: devices.Gpu | None, formats: Formats | None) -> Run:
    """With no `formats` it is a stock export: ONNX Runtime's own defaults, and frames converted on the host."""
    import onnxruntime

    options = options_for(path) if formats else onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # No spinning into the next case's turn.
    session, device = open_graph(path, gpu, options, may_use_cpu=formats is None), "cuda" if gpu else "cpu"
    camera_frame = np.ascontiguousarray(formats.rgb_to_input(frame)) if formats else frame
    takes_half = session.get_inputs()[0].type == "tensor(float16)"

    def before() -> Any:
        array = camera_frame if formats else np.divide(frame.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")
        array = array.astype(np.float16) if takes_half else array
        binding = session.io_binding()
        binding.bind_ortvalue_input(
            session.get_inputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(array, device)
        )
        for output in session.get_outputs():
            binding.bind_output(output.name, device)
        binding.synchronize_inputs()
        return binding, array

    def compute(bound: Any) -> Any:
        session.run_with_iobinding(bound[0])
        bound[0].synchronize_outputs()
        return bound[0]

    def after(binding: Any) -> Any:
        result = binding.copy_outputs_to_cpu()[0]
        return result if formats else to_frame(result[0].transpose(1, 2, 0))

    return timed_steps(before, compute, after)


def _device_run(runner: Any, frame: Frame, keep: object) -> Run:
    from runtime.backends import cuda

    with (context := cuda.Context(0)).current():
        memory = cuda.DeviceMemory(context, frame.nbytes)
        np.copyto(pinned := cuda.pinned_array(context, frame.shape, frame.dtype), frame)
        cuda.call("cuMemcpyHtoDAsync", memory.address, pinned.ctypes.data, frame.nbytes, DEFAULT_STREAM)
        cuda.call("cuStreamSynchronize", DEFAULT_STREAM)
    source = DeviceView(memory.address, frame.shape, frame.dtype, None, owner=(memory, keep))
    target = view_of(runner.new_result(), DEFAULT_STREAM)

    def run() -> tuple[float, float]:
        start, _ = time.perf_counter(), runner.run_on_device(source, target, DEFAULT_STREAM)
        middle, _ = time.perf_counter(), runner.run(frame, None)
        return middle - start, time.perf_counter() - middle

    return run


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
        run_builder(graph, path := Path(folder, "timed.engine"), toolchain)
        engine = LoadedEngine(path, TENSORRTS[flavour], devices.find_gpus()[0])
    scale = shape_of(ir.load(graph).graph.outputs[0])[0] // len(frame)
    return _device_run(engine.open_runner(Formats(), Size.of(frame), scale), frame, engine)
