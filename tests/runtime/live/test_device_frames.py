import threading
from typing import get_args

import numpy as np
import pytest
from cuda.bindings import driver

from runtime import FrameError
from runtime.backends.cuda_kernels import compile_kernels
from runtime.backends.device_arrays import view_of
from runtime.bundle.formats import Formats, InputFormat, OutputFormat
from runtime.frames import Size, enlarge
from runtime.live import LivePipeline
from runtime.live.device_frames import DeviceFrames, kernel_source
from runtime.live.host_frames import HostFrames, compared_rows
from runtime.restorer import Restorer
from tests.helpers import SMALL, noise, red_halved
from tests.stand_ins import CudaArray, to_host

OUTPUTS = get_args(OutputFormat)
FORMATS = [Formats(name, OUTPUTS[index % 3], "bt709") for index, name in enumerate(get_args(InputFormat))]


@pytest.mark.parametrize("formats", FORMATS, ids=lambda x: f"{x.input}-{x.output}")
def test_the_kernels_agree_with_the_host(gpu, formats):
    size, scale = Size(270, 38), 1 + len(formats.input) % 2
    host, device = HostFrames(formats, size, scale), DeviceFrames(formats, size, scale, gpu.device)
    frames = np.random.default_rng(0).integers(16, 256, size=(2, *formats.input_shape(size)), dtype=np.uint8)
    first, second = (device.keep(view_of(CudaArray(x), 1), None) for x in frames)
    raw, expected = formats.output_to_rgb(to_host(device.raw(first))), enlarge(formats.input_to_rgb(frames[0]), scale)
    assert np.abs(raw.astype(int) - expected).mean() < 1e-3
    assert device.change(first, device.raw(second)) == pytest.approx(
        host.change(frames[0], to_host(device.raw(second))), 1e-3
    )


@pytest.mark.parametrize("formats", FORMATS[1::2])
def test_nvrtc_compiles_them_for_an_orin(formats):
    assert compile_kernels(kernel_source(formats, Size(1920, 1080), 1), "8.7").startswith(b"\x7fELF")


def test_device_frames_come_back_on_the_device_and_no_pixel_crosses(gpu, red_halver, tmp_path):
    released, padded = threading.Event(), np.zeros((SMALL.height, SMALL.width + 5, 3), np.uint8)
    buffer = padded[:, : SMALL.width]
    with Restorer(gpu.with_engine(red_halver(), tmp_path)) as restorer, LivePipeline(restorer, deadline=1) as live:
        gpu.driver.downloaded = 0
        for seed in range(20):
            buffer[:] = noise(seed=seed)
            live.submit(CudaArray(buffer))
            buffer[:] = 0  # The camera's again.
            result = live.get()
            np.testing.assert_array_equal(to_host(result.frame), red_halved(noise(seed=seed)))
            assert result.change == pytest.approx(noise(seed=seed)[compared_rows(SMALL), :, 0].mean() / 6)
        allocations = gpu.driver.calls["cuMemAlloc"]

        gpu.tamper = lambda *outputs: (released.wait(30), outputs)[1]
        live.submit(CudaArray(noise()))
        late = live.get()
        released.set()
    assert late.status == "late" and np.array_equal(to_host(late.frame), noise())
    assert gpu.driver.downloaded <= 8 * 21 and allocations < 22


def test_a_cpu_backend_refuses_them(red_halver):
    with Restorer(red_halver(), "cpu") as restorer, LivePipeline(restorer) as live:
        with pytest.raises(FrameError, match="need a TensorRT backend"):
            live.submit(CudaArray(noise()))
        assert live.statistics().submitted == 0


def test_a_failing_kernel_costs_one_frame_and_no_more(gpu, red_halver, tmp_path, monkeypatch):
    with Restorer(gpu.with_engine(red_halver(), tmp_path)) as restorer, LivePipeline(restorer) as live:
        with monkeypatch.context() as patch:
            patch.setattr(driver, "cuLaunchKernel", lambda *_: (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED,))
            live.submit(CudaArray(noise()))
            while live.statistics().pending:
                assert live.get(0.01) is None
        live.submit(CudaArray(noise()))
        result = live.get()
    assert (result.index, result.status, live.statistics().dropped) == (1, "restored", 1)
