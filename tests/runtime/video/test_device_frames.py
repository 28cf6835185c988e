import threading
from typing import get_args

import numpy as np
import pytest
from cuda.bindings import driver

from runtime import FrameError, ParityError, VideoRestorer
from runtime.backends.device_arrays import view_of
from runtime.bundle.field_steps import Layout
from runtime.bundle.formats import Formats, InputFormat, OutputFormat
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.restorer import Restorer
from runtime.video.device_frames import DeviceFrames
from runtime.video.host_frames import HostFrames, sampled_rows
from tests.helpers import SMALL, noise, red_halved
from tests.scenes import bonnet, street, write_mask
from tests.stand_ins import CudaArray, to_host

OUTPUTS = get_args(OutputFormat)
FORMATS = [Formats(name, OUTPUTS[index % 3], "bt709") for index, name in enumerate(get_args(InputFormat))]


@pytest.fixture
def restorer(gpu, red_halver, tmp_path):
    with Restorer(gpu.with_engine(red_halver(), tmp_path)) as restorer:
        yield restorer


@pytest.mark.parametrize("formats", FORMATS, ids=lambda formats: f"{formats.input}-{formats.output}")
def test_device_frames_give_what_host_frames_give(gpu, formats):
    layout = Layout(formats, Size(270, 138), scale=1 + len(formats.input) % 2)
    host, device = HostFrames(layout), DeviceFrames(layout, gpu.device)
    frame = np.random.default_rng(0).integers(16, 256, size=formats.input_shape(layout.size), dtype=np.uint8)
    kept = device.keep(view_of(CudaArray(frame), 1), None)
    np.testing.assert_array_equal(device.frame_rows(kept), host.frame_rows(frame))
    assert gpu.driver.downloaded < frame.nbytes / 4
    raw = device.raw(kept)
    np.testing.assert_array_equal(to_host(raw), host.raw(frame))
    other = formats.rgb_to_output(noise(layout.result_size))
    uploaded = device.to_backend(other)
    device.to_host(raw)  # So that the pinned memory no longer holds `other`.
    np.testing.assert_array_equal(device.result_rows(uploaded), host.result_rows(other))


@pytest.mark.parametrize("on_device", [False, True])
def test_video_on_a_gpu_is_what_it_is_on_the_cpu(restorer, red_halver, tmp_path, on_device):
    options = {"smooth": 1, "every": 2, "mask": write_mask(tmp_path / "mask.png", bonnet())}
    with Restorer(red_halver(), "cpu") as on_the_cpu:
        video, expected_video = VideoRestorer(restorer, **options), VideoRestorer(on_the_cpu, **options)
        for number in range(5):
            frame = street(number)
            result = video(CudaArray(frame) if on_device else frame, number / 30)
            expected = expected_video(frame, number / 30)
            assert (result.status, result.change) == (expected.status, expected.change)
            np.testing.assert_array_equal(to_host(result.frame) if on_device else result.frame, expected.frame)


def test_a_miscompiled_step_serves_no_frames(gpu, restorer):
    gpu.tamper_with_step = lambda graph, result: result[:, ::-1] if "carry" in graph else result
    with pytest.raises(ParityError, match="carry step does not match its golden"):
        LivePipeline(restorer, deadline=1)


def test_device_frames_come_back_on_the_device_and_only_a_few_rows_cross(gpu, restorer):
    padded = np.zeros((SMALL.height, SMALL.width + 5, 3), np.uint8)
    buffer = padded[:, : SMALL.width]
    with LivePipeline(restorer, deadline=30, most_change=10) as live:
        gpu.driver.downloaded, allocations = 0, []
        for seed in range(20):
            frame = noise(seed=seed) // (4 if seed % 2 else 1) // 2 * 2
            buffer[:] = frame
            live.submit(CudaArray(buffer), seconds=seed)
            buffer[:] = 0  # The camera's again.
            result = live.get()
            assert result.status == ("restored" if seed % 2 else "over-limit")
            np.testing.assert_array_equal(to_host(result.frame), red_halved(frame) if seed % 2 else frame)
            assert result.change == pytest.approx(frame[sampled_rows(SMALL), :, 0].mean() / 6)
            allocations.append(gpu.driver.calls["cuMemAlloc"])
    rows, moments = 16 * SMALL.width * 3, 4 * Layout(Formats(), SMALL).tensor("moments").empty().size
    assert gpu.driver.downloaded == 20 * (2 * rows + moments + 4)
    assert allocations[-1] - allocations[9] < 10, "memory is used again"


@pytest.mark.parametrize("on_device", [False, True])
def test_a_gpu_that_runs_no_kernel_still_gives_each_frame(gpu, restorer, on_device):
    released = threading.Event()
    with LivePipeline(restorer, deadline=0.5) as live:
        live.submit(street())
        assert live.get().status == "restored"
        gpu.tamper = lambda *outputs: (released.wait(30), outputs)[1]
        gpu.tamper_with_step = lambda _, result: (released.wait(30), result)[1]
        results = []
        for _ in range(3):
            live.submit(CudaArray(street()) if on_device else street(), seconds=0)
            results.append(live.get(30))
        released.set()
    for result in results:
        assert result.status == "late"
        np.testing.assert_array_equal(to_host(result.frame) if on_device else result.frame, street())


def test_a_cpu_backend_refuses_them(red_halver):
    with Restorer(red_halver(), "cpu") as restorer, LivePipeline(restorer) as live:
        with pytest.raises(FrameError, match="need a TensorRT backend"):
            live.submit(CudaArray(noise()))
        assert live.statistics().submitted == 0


def test_a_failing_gpu_costs_one_frame_and_no_more(gpu, restorer, monkeypatch):
    with LivePipeline(restorer) as live:
        with monkeypatch.context() as patch:
            for name in ("cuGraphLaunch", "cuMemcpyHtoDAsync"):
                patch.setattr(driver, name, lambda *_: (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED,))
            live.submit(CudaArray(noise()))
            while live.statistics().pending:
                assert live.get(0.01) is None
        live.submit(CudaArray(noise()))
        result = live.get()
    assert (result.index, result.status, live.statistics().dropped) == (1, "restored", 1)
