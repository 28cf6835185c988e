"""The runtime's CUDA half on a real GPU, with PyTorch's kernels in place of an engine."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.checks import require_torch_cuda
from runtime.backends import cuda
from runtime.backends.cuda_runner import CudaRunner
from runtime.backends.device_arrays import DeviceArray, stream_handle, view_of
from runtime.bundle.formats import Formats
from runtime.frames import Frame, Size

SIZE, _SHAPE = Size(1280, 720), (720, 1280, 3)


def random_frame(seed: int) -> Frame:
    return np.random.default_rng(seed).integers(256, size=_SHAPE, dtype=np.uint8)


class _Inverter:
    """An execution context that gives 255 - frame, and sets `finite` on an auxiliary stream."""

    def __init__(self) -> None:
        self._tensors: dict[str, torch.Tensor] = {}
        self._aux_streams: Sequence[int] = ()

    def set_tensor_address(self, name: str, address: int) -> bool:
        shape, dtype = ((1,), "int32") if name == "finite" else (_SHAPE, "uint8")
        self._tensors[name] = torch.from_dlpack(DeviceArray(address, shape, np.dtype(dtype), 0))
        return True

    def set_aux_streams(self, aux_streams: Sequence[int]) -> None:
        self._aux_streams = aux_streams

    def execute_async_v3(self, stream_handle: int) -> bool:
        main, aux = (torch.cuda.ExternalStream(handle) for handle in (stream_handle, *self._aux_streams))
        aux.wait_stream(main)
        with torch.cuda.stream(aux):
            self._tensors["finite"].fill_(1)
        with torch.cuda.stream(main):
            torch.bitwise_not(self._tensors["frame"], out=self._tensors["restored"])
        main.wait_stream(aux)
        return True


def open_runner() -> CudaRunner:
    require_torch_cuda()
    context = cuda.Context(0)
    with context.current():
        runner = CudaRunner(context, _Inverter(), Formats(), SIZE, aux_streams=1)
    if not runner.uses_cuda_graph:
        raise AssertionError("the launches were not captured in a CUDA graph")
    return runner


def _on_device(runner: CudaRunner, frame: object, out: object, stream: object = None) -> None:
    handle = stream_handle(stream)
    np.testing.assert_equal(runner.run_on_device(view_of(frame, handle), view_of(out, handle), handle), True)


def two_threads() -> dict[str, Any]:
    def restore_many(runner: CudaRunner) -> None:
        for seed in range(50):
            frame = random_frame(seed)
            np.testing.assert_equal(runner.run(frame, None), (255 - frame, True))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(restore_many, [open_runner(), open_runner()]))
    return {"frames": 100}


def pytorch_arrays() -> dict[str, Any]:
    """Packed and padded frames, each still being written on a side stream when it is passed."""
    runner, side = open_runner(), torch.cuda.Stream()
    cases = list(product((1280, 1301), (None, side)))
    for seed, (width, stream) in enumerate(cases):
        source = torch.from_numpy(random_frame(seed)).cuda()
        frame = torch.zeros(720, width, 3, dtype=torch.uint8, device="cuda")[:, :1280]
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            delay = torch.ones(4096, 4096, device="cuda")
            for _ in range(10):
                delay = delay @ delay
            frame.copy_(source)
            result = runner.new_result()
            _on_device(runner, frame, result, stream)
        np.testing.assert_array_equal(torch.from_dlpack(result).cpu(), 255 - random_frame(seed))
    return {"frames": len(cases)}


def cupy_arrays() -> dict[str, Any]:
    import cupy

    runner = open_runner()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        frame, out = cupy.asarray(random_frame(0)), cupy.zeros((720, 1301, 3), np.uint8)[:, :1280]
        _on_device(runner, frame, out, stream)
        result = runner.new_result()
        _on_device(runner, out, result)
        np.testing.assert_array_equal(out.get(), 255 - random_frame(0))
        np.testing.assert_array_equal(cupy.asarray(result).get(), random_frame(0))
    return {"frames": 2}


def capture_beside_other_work() -> dict[str, Any]:
    """Another thread keeps the default stream busy, as a detector would, while runners are opened and captured."""
    require_torch_cuda()
    started, done = threading.Event(), threading.Event()

    def detect() -> int:
        count = 0
        while not done.is_set():
            np.testing.assert_equal(torch.ones(1000, device="cuda").sum().item(), 1000)
            count += 1
            started.set()
        return count

    with ThreadPoolExecutor(1) as pool:
        detector = pool.submit(detect)
        try:
            started.wait(60)
            for seed in range(20):
                with closing(open_runner()) as runner:
                    np.testing.assert_array_equal(runner.run(random_frame(seed), None)[0], 255 - random_frame(seed))
        finally:
            done.set()
        return {"captures": 20, "detector_runs": detector.result()}
