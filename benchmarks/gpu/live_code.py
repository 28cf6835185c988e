"""The live pipeline's device frames on a real GPU, with PyTorch's kernels in place of an engine."""

from __future__ import annotations

import tempfile
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast, get_args

import numpy as np
import torch

from benchmarks.gpu.checks import require_torch_cuda
from benchmarks.gpu.cuda_code import SIZE, open_runner, random_frame
from benchmarks.timing.clock import median_ms
from runtime.backends import devices
from runtime.backends.device_arrays import DEFAULT_STREAM, view_of
from runtime.backends.interface import Backend
from runtime.backends.table import TENSORRTS
from runtime.bundle.field_steps import Layout
from runtime.bundle.formats import Formats, InputFormat, OutputFormat
from runtime.camera import Camera
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.video.device_frames import DeviceFrames
from runtime.video.host_frames import HostFrames


def every_format() -> dict[str, Any]:
    """A device frame's raw result and its sampled rows must be the host's."""
    require_torch_cuda()
    rng, times = np.random.default_rng(0), {}
    cases = [(Formats(*pair), Size(1920, 1080), 1) for pair in product(get_args(InputFormat), get_args(OutputFormat))]
    for formats, size, scale in [*cases, (Formats("nv12", "tensor", "bt709", "full"), Size(322, 18), 3)]:
        layout = Layout(formats, size, scale)
        host, device = HostFrames(layout), DeviceFrames(layout, devices.find_gpus()[0])
        frame = rng.integers(16, 256, size=formats.input_shape(size), dtype=np.uint8)
        kept = device.keep(view_of(torch.from_numpy(frame).cuda(), DEFAULT_STREAM), None)
        np.testing.assert_array_equal(device.frame_rows(kept), host.frame_rows(frame))
        raw = device.raw(kept)
        np.testing.assert_array_equal(torch.from_dlpack(raw).cpu().numpy(), host.raw(frame))
        np.testing.assert_array_equal(device.result_rows(raw), host.result_rows(host.raw(frame)))
        if formats == Formats("nv12"):
            times["device_raw_nv12_1080p_ms"] = round(median_ms(30, device.raw, kept), 3)
            times["host_raw_nv12_1080p_ms"] = round(median_ms(30, host.raw, frame), 3)
    return {"formats": len(cases) + 1, **times}


class _Negative(torch.nn.Module):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return 1 - image


class _StallingCamera(Camera):
    stalls = False

    def __call__(self, frame: Any, out: Any = None, stream: Any = None) -> Any:
        if self.stalls:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
                torch.cuda._sleep(2 * 10**9)  # Cycles: a second or more.
        return super().__call__(frame, out, stream)


def through_the_pipeline() -> dict[str, Any]:
    """Two cameras that reuse one padded buffer; then the GPU stalls, and the raw frame must not wait for it."""
    import export

    require_torch_cuda()
    with tempfile.TemporaryDirectory() as folder:
        bundle = export.build_bundle(_Negative(), Path(folder, "bundle"), size=str(SIZE), target="cpu", gate_frames=1)
        backend = SimpleNamespace(
            kind=TENSORRTS["classic"],
            gpu=devices.find_gpus()[0],
            candidate=bundle.manifest.candidates["fp32"],
            identity=str,
            open_runner=lambda _: open_runner(),
        )
        camera = _StallingCamera(bundle, cast(Backend, backend), {})
    buffer = torch.zeros(SIZE.height, SIZE.width + 21, 3, dtype=torch.uint8, device="cuda")[:, : SIZE.width]
    torch.cuda._sleep(1)  # Loads its kernel.
    with camera, LivePipeline(camera, deadline=0.2, cameras=["left", "right"]) as live:
        live.submit(buffer, camera="left")  # Allocates its memory.
        live.get()
        for seed in range(0, 200, 2):
            for offset, name in enumerate(("left", "right")):
                live.submit(buffer.copy_(torch.from_numpy(random_frame(seed + offset))), seed + offset, name)
            for result in (live.get(), live.get()):
                assert result is not None
                np.testing.assert_array_equal(
                    torch.from_dlpack(result.frame).cpu(), 255 - random_frame(result.timestamp)
                )
        usual = live.statistics().p50
        camera.stalls = True
        start = time.monotonic()
        live.submit(buffer, camera="left")
        late, age = live.get(), time.monotonic() - start
        if not (late and usual and late.status == "late" and age < 0.5):
            raise AssertionError(f"with the GPU stalled, it gave {late} after {age:.3f} s")
        np.testing.assert_array_equal(torch.from_dlpack(late.frame).cpu(), buffer.cpu())
    return {"frames": 200, "p50_ms": round(1000 * usual, 2), "raw_after_its_deadline_ms": round(1000 * (age - 0.2), 2)}
