import gc
import itertools
import os
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from runtime import BackendError, BundleError, FrameError, ParityError
from runtime.backends import devices
from runtime.backends.device_arrays import DeviceArray, _capsule_pointer
from runtime.backends.table import TENSORRTS
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.frames import Size
from runtime.restorer import Restorer
from runtime.verify import measure_bundle
from tests.helpers import noise, red_halved, snapshot
from tests.stand_ins import CudaArray, to_host


@pytest.fixture(params=["classic", "rtx"])
def flavour(request):
    return request.param


@pytest.fixture
def bundle(flavour, gpu, red_halver, tmp_path):
    return gpu.with_engine(red_halver(), tmp_path, flavour)


@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-rtx", "cuda"])
def test_a_gpu_backend_without_a_gpu_is_an_error(backend, red_halver, monkeypatch):
    monkeypatch.setattr(devices, "find_gpus", list)
    with pytest.raises(BackendError, match="needs an NVIDIA GPU, and this machine has none"):
        Restorer(red_halver(), backend)
    assert Restorer(red_halver()).backend == "cpu"


def test_auto_takes_the_engine(bundle, flavour):
    assert Restorer(bundle).backend == TENSORRTS[flavour].name


def test_a_gpu_that_cannot_be_used_is_an_error(bundle, flavour, gpu, red_halver):
    del gpu.tensorrts[flavour]
    with pytest.raises(BackendError, match=r'no TensorRT.*pip install.*choose the "cpu" backend'):
        Restorer(bundle)
    with pytest.raises(BackendError, match=r"has no engines.*python -m export.build_engine"):
        Restorer(red_halver(target="orin"))
    with pytest.raises(BackendError, match="GPUs are 0 to 0"):
        Restorer(bundle, device=1)
    assert Restorer(bundle, "cpu").backend == "cpu"


def test_onnx_runtime_may_not_fall_back_from_cuda(gpu, red_halver, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda path, *_, **__: session(path, providers=["CPUExecutionProvider"])
    )
    with pytest.raises(BackendError, match="cannot start CUDA"):
        Restorer(red_halver())


def test_a_stale_engine_is_refused_before_it_is_deserialised(bundle, flavour, gpu):
    built_with = gpu.tensorrts[flavour].__version__
    gpu.device = replace(gpu.device, compute_capability="8.9")
    with pytest.raises(BackendError, match=r"compute capability 8\.6.*compute capability 8\.9"):
        Restorer(bundle)
    gpu.device, gpu.tensorrts[flavour].__version__ = replace(gpu.device, compute_capability="8.6"), "99.1"
    with pytest.raises(BackendError, match=rf"{built_with}.*99\.1.*python -m export.build_engine {bundle}"):
        Restorer(bundle)
    assert gpu.events["deserialised"] == 0


def test_a_truncated_engine_is_refused_before_it_is_deserialised(bundle, gpu):
    os.truncate(bundle / "64x48.engine", 5)
    with pytest.raises(BundleError, match=r"truncated.*python -m export\.build_engine"):
        Restorer(bundle)
    assert gpu.events["deserialised"] == 0


def test_an_engine_that_tensorrt_refuses(bundle, gpu):
    gpu.engines_are_valid = False
    with pytest.raises(BackendError, match=r"refuses .*64x48\.engine"):
        Restorer(bundle)


def test_an_engine_that_misses_a_golden_serves_nothing(bundle, gpu):
    # Wrong only in the dark, which the first golden is not.
    gpu.tamper = lambda restored, finite: (restored + 2 * np.uint8(restored.mean() < 30), finite)
    for _ in range(2):
        with pytest.raises(
            ParityError, match=f"frame 'night'.*run: python -m export.build_engine {bundle} --target local"
        ):
            Restorer(bundle)
    assert not measure_bundle(Bundle(bundle), "auto", 0, 0)["passed"]


def test_a_pass_is_remembered_outside_the_bundle_for_one_driver(bundle, flavour, gpu, own_cache):
    def runs_to_open():
        gpu.events["computed"] = 0
        Restorer(bundle).close()
        return gpu.events["computed"]

    before, first = snapshot(bundle), runs_to_open()
    assert runs_to_open() == first - 1
    assert gpu.events["kernels reused"] == (flavour == "rtx")
    gpu.device = replace(gpu.device, driver="13.1")
    assert runs_to_open() == first and snapshot(bundle) == before


def test_a_cache_that_cannot_be_written_stops_nothing(bundle, own_cache):
    own_cache.write_text("a file, not a folder")
    np.testing.assert_array_equal(Restorer(bundle)(noise()), red_halved(noise()))


def test_frames_replay_a_graph_and_allocate_nothing(bundle, gpu):
    with Restorer(bundle) as restore:
        restore(CudaArray(noise()))
        calls, enqueued = gpu.driver.calls.copy(), gpu.events["enqueued"]
        for _ in range(5):
            restore(noise())
            restore(CudaArray(noise()))
        new = gpu.driver.calls - calls
    assert (new["cuMemcpyDtoDAsync"], new["cuMemcpy2DAsync"]) == (10, 0)  # Packed frames need no pitched copy.
    assert (new["cuGraphLaunch"], new["cuMemAlloc"], new["cuMemHostAlloc"]) == (10, 0, 0)
    assert gpu.events["enqueued"] == enqueued


def test_an_engine_that_cannot_be_captured_runs_plainly_and_says_so(bundle, gpu, caplog):
    gpu.can_capture = False
    np.testing.assert_array_equal(Restorer(bundle)(noise()), red_halved(noise()))
    assert "not captured in a CUDA graph" in caplog.text and not gpu.driver.calls["cuGraphLaunch"]


def test_cameras_share_one_engine_and_no_context_lies_idle(bundle, gpu):
    with Restorer(bundle) as restore:
        cameras = [restore.camera() for _ in range(2)]
        assert all(np.array_equal(camera(noise()), red_halved(noise())) for camera in cameras)
    assert (gpu.events["deserialised"], gpu.events["contexts"], len(gpu.driver.launched_on)) == (1, 2, 2)


def test_all_is_released_but_a_result_that_is_still_held(bundle, gpu):
    with Restorer(bundle) as restore:
        kept, other = restore(CudaArray(noise())), restore(CudaArray(noise(seed=1)))
    del restore, other
    gc.collect()
    np.testing.assert_array_equal(to_host(kept), red_halved(noise()))
    del kept
    gc.collect()
    assert (gpu.driver.memory, gpu.driver.graphs, gpu.driver.retained) == ({}, {}, 0)


@pytest.mark.parametrize(
    "stream", [7, SimpleNamespace(handle=7), SimpleNamespace(cuda_stream=7), SimpleNamespace(ptr=7)]
)
def test_device_frames_with_padded_rows_stay_on_the_device_and_on_the_callers_stream(stream, bundle, gpu):
    frame, out = noise(Size(80, 48))[:, :64], np.zeros((48, 70, 3), np.uint8)
    with Restorer(bundle) as restore:
        calls = gpu.driver.calls.copy()
        restore(CudaArray(frame), out=CudaArray(out[:, :64]), stream=stream)
    np.testing.assert_array_equal(out[:, :64], red_halved(frame))
    new = gpu.driver.calls - calls
    assert not out[:, 64:].any() and 7 in gpu.driver.launched_on
    assert (new["cuMemcpyHtoDAsync"], new["cuMemcpyDtoHAsync"]) == (0, 1)  # The flag alone.


def test_work_pending_on_the_producers_stream_is_awaited(bundle, gpu):
    frame = np.zeros_like(noise())
    gpu.driver.enqueue(9, lambda: np.copyto(frame, noise()))
    np.testing.assert_array_equal(to_host(Restorer(bundle)(CudaArray(frame, stream=9))), red_halved(noise()))


def test_dlpack_in_and_out(gpu, red_halver, tmp_path):
    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    frame = noise()
    with Restorer(gpu.with_engine(red_halver(formats=Formats("rgb", "tensor")), tmp_path)) as restore:
        result = restore(OnlyDlpack(DeviceArray(frame.ctypes.data, frame.shape, frame.dtype, 0)))
        capsule = result.__dlpack__()
        del result
        restore(CudaArray(noise(seed=1)))
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    assert (tensor.device_type, tensor.device_id) == (2, 0)
    # Its memory is really the host's, so NumPy can be the consumer.
    tensor.device_type = 1
    consumed = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    np.testing.assert_allclose(consumed.transpose(1, 2, 0), red_halved(frame) / 255, atol=1e-6)


def test_device_frames_that_cannot_be_taken(bundle):
    with Restorer(bundle) as restore:
        with pytest.raises(FrameError, match="packed rows"):
            restore(CudaArray(noise()[..., ::-1]))
        with pytest.raises(FrameError, match="out must be a device array"):
            restore(CudaArray(noise()), out=noise())
    with pytest.raises(FrameError, match="need a TensorRT backend"):
        Restorer(bundle, "cpu")(CudaArray(noise()))


def test_a_device_that_rounds_a_flat_frame_the_other_way_is_served(bundle, gpu):
    gpu.tamper = lambda restored, finite: (np.maximum(restored, 1) - 1, finite)
    assert measure_bundle(Bundle(bundle), "auto", 0, 0)["passed"] and Restorer(bundle).precision == "fp32"


def test_padded_rows_are_copied_one_by_one_if_cuda_refuses_their_pitch(bundle, gpu):
    gpu.driver.takes_any_pitch, frame = False, noise(Size(81, 48))[:, :64]
    np.testing.assert_array_equal(to_host(Restorer(bundle)(CudaArray(frame))), red_halved(frame))


def test_a_pytorch_frame_is_awaited_though_its_interface_names_no_stream(bundle, gpu):
    frame = np.zeros_like(noise())

    class AsPyTorch(DeviceArray):
        @property
        def __cuda_array_interface__(self):
            return {**frame.__array_interface__, "version": 2}

        def __dlpack__(self, *, stream=None):
            gpu.driver.queues[stream] += gpu.driver.queues.pop(9)  # The consumer's stream waits for PyTorch's.
            return super().__dlpack__()

    with Restorer(bundle) as restore:
        gpu.driver.enqueue(9, lambda: np.copyto(frame, noise()))
        result = restore(AsPyTorch(frame.ctypes.data, frame.shape, frame.dtype, 0))
    np.testing.assert_array_equal(to_host(result), red_halved(noise()))


def test_each_cuda_call_can_fail_with_a_clear_error_no_leak_and_a_good_next_frame(bundle, gpu, caplog):
    driver, failed, padded = gpu.driver, set(), noise(Size(80, 48))[:, :64]
    frames = [
        (noise(), lambda restore: restore(noise())),
        (noise(), lambda restore: to_host(restore(CudaArray(noise(), stream=9)))),
        (padded, lambda restore: to_host(restore(CudaArray(padded)))),
    ]

    def again_if_it_fails(step):
        try:
            return step()
        except BackendError as error:
            assert f"{driver.failed} failed with CUDA_ERROR_UNKNOWN" in str(error)
            driver.was_reported = True
        return step()

    def serve():
        with again_if_it_fails(lambda: Restorer(bundle)) as restore:
            for frame, call in frames:
                np.testing.assert_array_equal(again_if_it_fails(partial(call, restore)), red_halved(frame))
            driver.fail_at = None

    Restorer(bundle).close()
    gc.collect()
    gc.freeze()  # The collections below then pass over all that was here before.
    for number in itertools.count(1):
        caplog.clear()
        driver.fail_at, driver.failed, driver.was_reported = driver.calls.total() + number, None, False
        serve()
        gc.collect()
        assert (driver.memory, driver.graphs, driver.streams, driver.retained) == ({}, {}, set(), 0), driver.failed
        assert not driver.capturing and driver.thread.depth == 0
        if driver.failed is None:
            break
        assert driver.was_reported or f"not captured in a CUDA graph ({driver.failed}" in caplog.text
        failed.add(driver.failed)
    gc.unfreeze()
    releases = {"cuDevicePrimaryCtxRelease", "cuGraphExecDestroy", "cuMemFree", "cuMemFreeHost", "cuStreamDestroy"}
    live_only = {"cuLaunchKernel", "cuModuleGetFunction", "cuModuleLoadData", "cuModuleUnload"}
    assert failed == {name for name in dir(driver) if name.startswith("cu")} - releases - live_only


def test_onnx_runtime_finds_its_cuda_libraries_and_moves_no_node_to_the_cpu(gpu, red_halver, monkeypatch):
    bundle, steps, session = red_halver(), [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: steps.append("preloaded"))
    # The real ONNX Runtime, with the runtime's options, and a provider that has no kernel for any node.
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, *_, **__: session(path, options, ["AzureExecutionProvider"]),
    )
    with pytest.raises(
        BackendError, match=r"(?s)fallback to CPU EP has been explicitly disabled.*every node on the GPU"
    ):
        Restorer(bundle)
    assert steps == ["preloaded"]
