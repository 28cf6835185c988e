"""What the runtime itself costs. The network is a single small layer, so that its time hides nothing."""

from __future__ import annotations

import itertools
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import av
import numpy as np

from benchmarks.timing.clock import median_ms, seconds_of
from benchmarks.timing.faults import with_faults
from runtime.backends.interface import Backend
from runtime.backends.onnx_backend import OnnxBackend, OnnxRunner
from runtime.backends.table import BACKENDS
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.bundle.manifest import Graph
from runtime.camera import Camera
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.media.interface import read_one
from runtime.media.sources import open_frames
from runtime.restorer import Restorer
from runtime.ros_images import restored_topic

HD, SMALL = Size(1280, 720), Size(160, 120)
_A_DAY_NS = 86_400 * 10**9
#: The soak's deadline, in seconds.
_DEADLINE = 0.05
#: Runs the restore command, and prints its peak of memory in kB.
_PEAK_OF_COMMAND = (
    "import atexit, re, runpy\n"
    "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]))\n"
    "runpy.run_module('runtime.restore', run_name='__main__')"
)


def small_bundle(folder: Path, size: Size, formats: Formats | None = None) -> Path:
    import networks
    from export.build import build
    from export.request.request import Request
    from networks.architectures.compact import CompactConfig, CompactHistoformer

    checkpoint = folder / "small.safetensors"
    checkpoint.write_bytes(networks.serialise(CompactHistoformer(CompactConfig((4,), (0,), (0,)))))
    formats = formats or Formats()
    out = folder / f"{size}-{formats.input}"
    return build(Request(out, checkpoint, (size,), target="cpu", formats=formats, gate_frames=1)).bundle.path


class _TimedBackend(OnnxBackend):
    """The cpu backend, which records the seconds that each call spends inside ONNX Runtime."""

    last_seconds = 0.0

    def open_runner(self, graph: Graph) -> OnnxRunner:
        session = self._sessions[graph.size]

        def timed_run(*arguments: Any) -> Any:
            start = time.perf_counter()
            outputs = session.run(*arguments)
            self.last_seconds = time.perf_counter() - start
            return outputs

        return OnnxRunner(SimpleNamespace(run=timed_run))


def overhead(path: Path, runs: int = 300) -> dict[str, float]:
    """A call's time less ONNX Runtime's; and, by themselves, the two host copies that a GPU backend adds."""
    frame = np.random.default_rng(0).integers(256, size=(HD.height, HD.width, 3), dtype=np.uint8)
    bundle = Bundle(path)
    backend = _TimedBackend(bundle, BACKENDS["cpu"], None)
    with Camera(bundle, backend, {}) as camera:
        own_seconds = [seconds_of(camera, frame) - backend.last_seconds for _ in range(runs)]
    staging = frame.copy()

    def copy_in_and_out() -> None:
        np.copyto(staging, frame)
        staging.copy()

    copies_ms = median_ms(runs, copy_in_and_out)
    return {"call_ms": round(1000 * median(own_seconds), 3), "host_copies_ms": round(copies_ms, 3)}


def import_seconds(runs: int = 9) -> float:
    code = "import time; start = time.perf_counter(); from runtime import *; print(time.perf_counter() - start)"
    return round(median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(runs)), 3)


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class _FaultyBackend(OnnxBackend):
    """The cpu backend, with faults. Its runners share one count of calls."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle, BACKENDS["cpu"], None)
        self._faulty_run = with_faults(OnnxRunner.run, stall=1.5 * _DEADLINE)

    def open_runner(self, graph: Graph) -> Any:
        runner = super().open_runner(graph)
        return SimpleNamespace(run=partial(self._faulty_run, runner), close=runner.close, uses_cuda_graph=False)


class _FaultyRestorer(Restorer):
    def _open_backend(self, name: str, device: int) -> Backend:
        return _FaultyBackend(self.bundle)


def soak(bundle: Path, frames: int = 10_000) -> dict[str, Any]:
    """Frames through the live pipeline, with errors, non-finite results, stalls and bursts at fixed intervals."""
    seen: Counter[str] = Counter()
    last, out_of_order, memory = -1, 0, []
    with _FaultyRestorer(bundle) as restorer, LivePipeline(restorer, _DEADLINE, in_flight=2) as live:
        for index in range(frames):
            in_burst = index % 500 < 10
            level = (97 * index if in_burst else index // 4) % 256  # Each frame of a burst is a cut, and has no field.
            live.submit(np.full((SMALL.height, SMALL.width, 3), level, np.uint8), timestamp=index)
            left_pending = 1 if index < frames - 1 else 0  # So that two frames are in flight.
            while not in_burst and live.statistics().pending > left_pending:
                result = live.get()
                if result is None:
                    break
                out_of_order += result.timestamp <= last
                last = result.timestamp
                seen[result.status] += 1
            if index in (frames // 10, frames - 1):
                memory.append(round(_resident_mb(), 1))
        counts = live.statistics()
    uncounted = frames - seen.total() - counts.dropped
    return {**asdict(counts), "uncounted": uncounted, "out_of_order": out_of_order, "resident_mb": memory}


def _repeat_video(video: Path, target: Path, times: int) -> None:
    with av.open(str(target), "w") as output, av.open(str(video)) as container:
        source = container.streams.video[0]
        copy, length = output.add_stream_from_template(source), source.duration or 0
        for turn in range(times):
            container.seek(0)
            for packet in container.demux(source):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts, packet.stream = packet.pts + turn * length, packet.dts + turn * length, copy
                    output.mux(packet)


def _repeat_recording(recording: Path, target: Path, times: int) -> None:
    from runtime.media.recordings.opening import open_storage
    from runtime.media.recordings.storage import messages_in

    storage, numbers = open_storage(recording), itertools.count(1)
    with storage.copy_to(target, {}) as write:
        for turn, block in itertools.product(range(times), storage.blocks):
            messages = messages_in(storage.read(block)[0])
            delay = turn * _A_DAY_NS
            write([replace(old, log_time=old.log_time + delay, sequence=next(numbers)) for old in messages], ())


def streaming(path: Path, folder: Path, topics: Sequence[str]) -> list[dict[str, Any]]:
    """The restore command on a video or a recording's file of at least 50 frames, and on ten times its length."""
    frames = open_frames(path, topics=topics)
    bundle = small_bundle(folder, Size.of(read_one(frames, 0).frame))
    repeat = _repeat_recording if frames.topics else _repeat_video
    options = ["--backend", "cpu", "--out", folder / "restored", *(f"--topic={topic}" for topic in frames.topics)]
    fewest_times, rows = math.ceil(50 / len(frames)), []
    for times in (fewest_times, 10 * fewest_times):
        source = folder / f"{times}{path.suffix}"
        repeat(path, source, times)
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", _PEAK_OF_COMMAND, bundle, source, *map(str, options)])
        seconds = time.perf_counter() - start
        peak_kb = int(printed.split()[-1])
        result = folder / "restored" / source.name
        restored = open_frames(result, topics=list(map(restored_topic, frames.topics)))
        counts = {"frames_in": times * len(frames), "frames_out": len(restored)}
        rows.append({"file": path.name, **counts, "seconds": round(seconds, 1), "peak_mb": round(peak_kb / 1e3)})
        source.unlink()
        result.unlink()
    return rows
