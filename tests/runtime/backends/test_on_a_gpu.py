"""The CUDA half on a real GPU, with a kernel in place of an engine; and a real engine, where TensorRT can build one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from runtime import Restorer
from runtime.backends import devices
from runtime.backends.device_arrays import stream_handle, view_of
from runtime.bundle.formats import Formats
from runtime.frames import Size

pytestmark = pytest.mark.skipif(not devices.find_gpus(), reason="there is no GPU")

SIZE = Size(1280, 720)
INVERT = """extern "C" __global__ void invert(const unsigned char* in, unsigned char* out, int* finite, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 255 - in[i];
    if (i == 0) *finite = 1;
}"""


def frame(seed):
    return np.random.default_rng(seed).integers(256, size=(720, 1280, 3), dtype=np.uint8)


class Inverter:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.kernel, self.addresses = self.cupy.RawKernel(INVERT, "invert"), {}

    def set_tensor_address(self, name, address):
        self.addresses[name] = np.uint64(address)
        return True

    def execute_async_v3(self, stream_handle):
        count = 1280 * 720 * 3
        with self.cupy.cuda.ExternalStream(stream_handle):
            self.kernel((count // 256,), (256,), (*self.addresses.values(), np.int32(count)))
        return True


def open_runner():
    from runtime.backends import cuda
    from runtime.backends.cuda_runner import CudaRunner

    with (context := cuda.Context(0)).current():
        return CudaRunner(context, Inverter(), Formats(), SIZE)


def test_captured_runners_on_two_threads():
    def work(runner):
        return runner.uses_cuda_graph and all(
            np.array_equal(runner.run(frame(i), None)[0], 255 - frame(i)) for i in range(50)
        )

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, [open_runner(), open_runner()]))


def test_pytorch_and_cupy_arrays_on_their_own_stream():
    import torch

    runner, cupy = open_runner(), pytest.importorskip("cupy")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        padded = torch.zeros(720, 1300, 3, dtype=torch.uint8, device="cuda")
        padded[:, :1280] = torch.from_numpy(frame(0))
        handle, result = stream_handle(stream), runner.new_result()
        assert runner.run_on_device(view_of(padded[:, :1280], handle), view_of(result, handle), handle)
    np.testing.assert_array_equal(torch.from_dlpack(result).cpu(), 255 - frame(0))
    np.testing.assert_array_equal(cupy.asarray(result).get(), 255 - frame(0))


def test_a_real_engine_passes_its_goldens(tmp_path):
    from export.pipeline.build import build
    from export.pipeline.request import Request

    runs_rtx = devices.import_tensorrt("rtx") and devices.find_gpus()[0].compute_capability != "9.0"
    if not (runs_rtx or devices.import_tensorrt("classic")):
        pytest.skip("no TensorRT here can build for this GPU")
    with Restorer(build(Request(tmp_path / "bundle", sizes=(SIZE,), target="local")).bundle.path) as restore:
        assert restore.backend.startswith("tensorrt")
        assert not np.array_equal(restore(frame(0)), restore(frame(1)))
