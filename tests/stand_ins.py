"""A GPU for machines without one. Every name here is checked to exist in the real bindings.

Its device memory is host memory. A stream's work is done only when it is synchronised, so a missing wait shows.
"""

import ctypes
import itertools
import json
import shutil
import threading
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
import onnxruntime
import tensorrt_rtx
from cuda.bindings import driver

from runtime.backends import devices
from runtime.backends.table import TENSORRTS
from runtime.bundle.field_steps import STEPS, step_file
from runtime.bundle.folder import Bundle, write_manifest
from runtime.bundle.manifest import Engine
from runtime.files import sha256_of

OK = driver.CUresult.CUDA_SUCCESS
_ENDS_SOMETHING = ("cuCtxPopCurrent", "cuGraphDestroy")
VERSIONS = {"classic": "10.16.0", "rtx": "1.7.1"}


def memory_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))


class Driver:
    def __init__(self, monkeypatch):
        self.downloaded = 0
        self.calls, self.memory, self.graphs, self.retained = Counter(), {}, {}, 0
        self.queues, self.capturing, self.launched_on = defaultdict(list), {}, set()
        self.handles, self.thread, self.streams = itertools.count(100), threading.local(), set()
        #: The number of the call that is to fail, counted over all of them; and then, its name.
        self.fail_at = self.failed = None
        self.takes_any_pitch = True
        for name in dir(self):
            if name.startswith("cu"):
                monkeypatch.setattr(driver, name, self._checked(name))

    def _checked(self, name):
        def call(*arguments):
            self.calls[name] += 1
            if not name.startswith(("cuInit", "cuDevice", "cuCtxPush")):
                self.require_context()
            if self.calls.total() == self.fail_at:
                self.failed = name
                # CUDA reports an earlier fault from any call. One that ends something ends it all the same.
                if name in _ENDS_SOMETHING:
                    getattr(self, name)(*arguments)
                elif name == "cuStreamSynchronize":
                    self.queues.pop(arguments[0], None)
                elif name == "cuStreamEndCapture":
                    del self.capturing[arguments[0]]
                return driver.CUresult.CUDA_ERROR_UNKNOWN, None
            if name == "cuMemcpy2DAsync" and not self.takes_any_pitch:
                return (driver.CUresult.CUDA_ERROR_INVALID_VALUE,)
            result = getattr(self, name)(*arguments)
            return (OK,) if result is None else (OK, result)

        return call

    def require_context(self):
        assert getattr(self.thread, "depth", 0) > 0, "no context is current on this thread"

    def holds(self, address, size):
        return any(start <= address <= start + len(block) - size for start, block in list(self.memory.items()))

    def enqueue(self, stream, work):
        self.capturing.get(stream, self.queues[stream]).append(work)

    def cuInit(self, flags):
        pass

    def cuDeviceGet(self, index):
        return index

    def cuDevicePrimaryCtxRetain(self, device):
        self.retained += 1
        return 1

    def cuDevicePrimaryCtxRelease(self, device):
        self.retained -= 1

    def cuCtxPushCurrent(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def cuCtxPopCurrent(self):
        self.thread.depth -= 1

    def cuMemAlloc(self, size):
        return self.cuMemHostAlloc(size, 0)

    def cuMemHostAlloc(self, size, flags):
        block = np.full(size, 0xCD, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def cuMemFree(self, address):
        del self.memory[address]

    cuMemFreeHost = cuMemFree

    def cuStreamCreate(self, flags):
        assert flags == driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        handle = next(self.handles)
        self.streams.add(handle)
        return handle

    def cuStreamDestroy(self, stream):
        self.streams.remove(stream)
        assert not self.queues.pop(stream, None)

    def cuStreamSynchronize(self, stream):
        for work in self.queues.pop(stream, ()):
            work()

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert self.holds(target, size) and self.holds(source, size), "a copy must be between device and pinned memory"
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.downloaded += size
        self.cuMemcpyHtoDAsync(target, source, size, stream)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def cuMemcpy2DAsync(self, copy, stream):
        for row in range(copy.Height):
            places = int(copy.dstDevice) + row * copy.dstPitch, int(copy.srcDevice) + row * copy.srcPitch
            self.enqueue(stream, lambda places=places: ctypes.memmove(*places, copy.WidthInBytes))

    def cuStreamBeginCapture(self, stream, mode):
        self.capturing[stream] = []

    def cuStreamEndCapture(self, stream):
        handle = next(self.handles)
        self.graphs[handle] = self.capturing.pop(stream)
        return handle

    def cuGraphInstantiate(self, graph, flags):
        handle = next(self.handles)
        self.graphs[handle] = self.graphs[graph]
        return handle

    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    def cuGraphLaunch(self, graph, stream):
        self.launched_on.add(stream)
        self.queues[stream] += self.graphs[graph]


def like(real):
    def check(double):
        assert [name for name in vars(double) if name[0] != "_" and not hasattr(real, name)] == []
        return double

    return check


def tensorrt_double(gpu, flavour):
    """Its engines name ONNX graphs, which its contexts run on the addresses that they had when enqueued."""

    @like(tensorrt_rtx.IExecutionContext)
    class Context:
        def __init__(self, engine):
            self._engine, self._session, self._addresses, self._has_run = engine, engine._session, {}, False
            self._aux_streams = []

        def set_aux_streams(self, aux_streams):
            self._aux_streams = aux_streams

        def set_tensor_address(self, name, address):
            self._addresses[name] = address
            return True

        def execute_async_v3(self, stream_handle):
            gpu.driver.require_context()
            addresses, aux_streams, self._aux_streams = dict(self._addresses), set(self._aux_streams), []
            given = aux_streams & gpu.driver.streams - {stream_handle}
            assert len(given) == self._engine.num_aux_streams, "TensorRT would make blocking streams of its own"
            if stream_handle in gpu.driver.capturing:
                assert self._has_run, "a context must run once before it is captured"
                if not gpu.can_capture:
                    return False
            self._has_run = True
            if "finite" not in addresses:
                gpu.driver.enqueue(stream_handle, lambda: self._compute_step(addresses))
                return True
            gpu.events["enqueued"] += 1
            gpu.driver.enqueue(stream_handle, lambda: self._compute(addresses))
            return True

        if flavour == "rtx":

            def is_stream_capturable(self, stream):
                return gpu.can_capture

        def _compute_step(self, addresses):
            inputs = {}
            for tensor in self._session.get_inputs():
                dtype = tensor.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
                inputs[tensor.name] = gpu.driver.memory[addresses[tensor.name]].view(dtype).reshape(tensor.shape)
            (result,) = self._session.run(None, inputs)
            result = gpu.tamper_with_step(self._engine._graph.name, result)
            gpu.driver.memory[addresses[self._session.get_outputs()[0].name]][:] = result.ravel().view(np.uint8)

        def _compute(self, addresses):
            frame = gpu.driver.memory[addresses["frame"]].reshape(self._session.get_inputs()[0].shape)
            restored, finite = gpu.tamper(*self._session.run(None, {"frame": frame}))
            gpu.events["computed"] += 1
            gpu.last_run = self._engine._graph.name, self._engine.num_aux_streams
            if self._engine._graph.name in gpu.miscompiles:
                restored = restored[:, ::-1]
            for name, result in (("restored", restored), ("finite", finite)):
                gpu.driver.memory[addresses[name]][:] = result.ravel().view(np.uint8)

    @like(tensorrt_rtx.IRuntimeCache)
    class Cache:
        def serialize(self):
            return memoryview(b"kernels")

        def deserialize(self, blob):
            gpu.events["kernels reused"] += blob == b"kernels"
            return True

    @like(tensorrt_rtx.IRuntimeConfig)
    class Config:
        def create_runtime_cache(self):
            return Cache()

        def set_runtime_cache(self, cache):
            return True

    @like(tensorrt_rtx.ICudaEngine)
    class CudaEngine:
        def __init__(self, content):
            path, self._aux_streams = json.loads(content)
            self._graph, self._session = Path(path), gpu.session_of(path)

        @property
        def num_aux_streams(self):
            return self._aux_streams

        def create_execution_context(self, *config):
            assert len(config) == (flavour == "rtx")
            gpu.events["contexts"] += 1
            return Context(self)

        if flavour == "rtx":

            def create_runtime_config(self):
                return Config()

    @like(tensorrt_rtx.Runtime)
    class Runtime:
        def __init__(self, logger):
            gpu.driver.require_context()

        def deserialize_cuda_engine(self, content):
            assert flavour == "rtx" or gpu.events["plugins initialised"]
            gpu.events["deserialised"] += 1
            return CudaEngine(content) if gpu.engines_are_valid else None

        if flavour == "rtx":

            def get_engine_validity(self, content):
                validity = tensorrt_rtx.EngineValidity
                return (validity.VALID, 0) if gpu.engines_are_valid else (validity.INVALID, 1)

    module = ModuleType(TENSORRTS[flavour].module)
    module.__version__, module.Runtime, module.Logger = VERSIONS[flavour], Runtime, tensorrt_rtx.Logger
    module.init_libnvinfer_plugins = lambda logger, namespace: gpu.events.update(["plugins initialised"])
    if flavour == "rtx":
        module.EngineValidity = tensorrt_rtx.EngineValidity
        module.EngineInvalidityDiagnostics = tensorrt_rtx.EngineInvalidityDiagnostics
    return module


class StandInGpu:
    def __init__(self, monkeypatch):
        self.driver, self.events = Driver(monkeypatch), Counter()
        self.can_capture = self.engines_are_valid = True
        self.tamper = lambda restored, finite: (restored, finite)
        self.tamper_with_step = lambda graph, result: result
        self.device = devices.Gpu(0, "Stand-in RTX 3090", "8.6", "13.0", "00", 82)
        #: The graphs whose engines come out wrong, and how many auxiliary streams the builder takes if it may.
        self.miscompiles, self.aux_streams = set(), 2
        self.session_of = cache(onnxruntime.InferenceSession)
        self.tensorrts = {flavour: tensorrt_double(self, flavour) for flavour in VERSIONS}
        monkeypatch.setattr(devices, "find_gpus", lambda: [self.device])
        monkeypatch.setattr(devices, "import_tensorrt", self.tensorrts.get)

    def build(self, graph, engine, toolchain, aux_streams=True):
        """In place of `run_builder`."""
        self.events["built"] += 1
        engine.write_text(json.dumps([str(graph), self.aux_streams * aux_streams]))

    def build_step(self, graph, engine, toolchain, aux_streams):
        assert not aux_streams
        engine.write_text(json.dumps([str(graph), 0]))

    def with_engine(self, bundle, folder, flavour="classic"):
        path = shutil.copytree(bundle, folder / "bundle")
        manifest = Bundle(path).manifest
        for graph in manifest.graphs:
            file = path / f"{graph.size}.engine"
            self.build(bundle / graph.onnx, file, None)
            step_files = {step: f"{graph.size}.{step}.engine" for step in STEPS if manifest.video}
            for step, name in step_files.items():
                self.build_step(bundle / step_file(graph.size, step), path / name, None, False)
                manifest.files[name] = sha256_of(path / name)
            graph.engines.append(
                Engine(
                    file=file.name,
                    tensorrt=flavour,
                    version=VERSIONS[flavour],
                    compute_capability="8.6",
                    candidate=manifest.precision,
                    step_files=step_files,
                )
            )
            manifest.files[file.name] = sha256_of(file)
        write_manifest(path, manifest)
        return path


class CudaArray:
    """A NumPy array that says it is on the GPU, as PyCUDA's and CuPy's do."""

    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, "stream": stream}

    def get(self):
        return self.array.copy()


def to_host(array):
    layout = array.__cuda_array_interface__
    dtype = np.dtype(layout["typestr"])
    return (
        memory_at(layout["data"][0], np.prod(layout["shape"]) * dtype.itemsize)
        .view(dtype)
        .reshape(layout["shape"])
        .copy()
    )
