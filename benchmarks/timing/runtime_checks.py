"""What the runtime itself costs. The network is a single small layer, so that its time hides nothing."""

from __future__ import annotations

import itertools
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import av
import numpy as np

from benchmarks.timing.faults import with_faults
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.formats import Formats
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.media.interface import read_one
from runtime.media.sources import open_frames
from runtime.restorer import Restorer
from runtime.ros_images import restored_topic

HD, SMALL = Size(1280, 720), Size(160, 120)
_A_DAY_NS = 86_400 * 10**9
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


def _milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - start)


def overhead(bundle: Path, runs: int = 300) -> dict[str, float]:
    """A call's time less ONNX Runtime's; and, by themselves, the two host copies that a GPU backend adds."""
    import onnxruntime

    frame = np.random.default_rng(0).integers(256, size=(HD.height, HD.width, 3), dtype=np.uint8)
    inside, run = [], onnxruntime.InferenceSession.run

    def timed(*arguments: Any) -> Any:
        start, result = time.perf_counter(), run(*arguments)
        inside.append(1000 * (time.perf_counter() - start))
        return result

    with Restorer(bundle, "cpu") as restore, mock.patch.object(onnxruntime.InferenceSession, "run", timed):
        own = [_milliseconds(lambda: restore(frame)) - inside[-1] for _ in range(runs)]
    staging = frame.copy()

    def copy_in_and_out() -> None:
        np.copyto(staging, frame)
        staging.copy()

    copies = [_milliseconds(copy_in_and_out) for _ in range(runs)]
    return {"call_ms": round(median(own), 3), "host_copies_ms": round(median(copies), 3)}


def import_seconds(runs: int = 9) -> float:
    code = "import time; start = time.perf_counter(); from runtime import *; print(time.perf_counter() - start)"
    return round(median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(runs)), 3)


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def soak(bundle: Path, frames: int = 10_000) -> dict[str, Any]:
    """Errors, non-finite results, stalls and bursts, at fixed intervals."""
    deadline = 0.05
    seen: Counter[str] = Counter()
    last, out_of_order, memory = -1, 0, []
    with Restorer(bundle, "cpu") as restorer, LivePipeline(restorer, deadline, in_flight=2) as live:
        with mock.patch.object(OnnxRunner, "run", with_faults(OnnxRunner.run, 1.5 * deadline)):
            for index in range(frames):
                live.submit(np.full((SMALL.height, SMALL.width, 3), index % 256, np.uint8), timestamp=index)
                in_burst = index % 500 < 10
                while not in_burst and live.statistics().pending > (index < frames - 1) and (result := live.get()):
                    out_of_order += result.timestamp <= last
                    last = result.timestamp
                    seen[result.status] += 1
                if index in (frames // 10, frames - 1):
                    memory.append(round(_resident_mb(), 1))
        counts = live.statistics()
    uncounted = frames - seen.total() - counts.dropped
    return {**asdict(counts), "uncounted": uncounted, "out_of_order": out_of_order, "resident_mb": memory}


def _repeat(video: Path, target: Path, times: int) -> None:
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
            write([replace(x, log_time=x.log_time + turn * _A_DAY_NS, sequence=next(numbers)) for x in messages], ())


def streaming(path: Path, folder: Path, topics: Sequence[str]) -> list[dict[str, Any]]:
    """The restore command on a video or a recording's file of at least 50 frames, and on ten times its length."""
    frames = open_frames(path, topics=topics)
    bundle, rows, chosen = small_bundle(folder, Size.of(read_one(frames, 0).frame)), [], frames.topics
    for times in (x * math.ceil(50 / len(frames)) for x in (1, 10)):
        (_repeat_recording if chosen else _repeat)(path, source := folder / f"{times}{path.suffix}", times)
        options = "--backend", "cpu", "--out", folder / "restored", *(f"--topic={x}" for x in chosen)
        arguments = bundle, source, *options
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", _PEAK_OF_COMMAND, *map(str, arguments)]).split()[-1])
        seconds, result = time.perf_counter() - start, folder / "restored" / source.name
        restored = open_frames(result, topics=list(map(restored_topic, chosen)))
        counts = {"frames_in": times * len(frames), "frames_out": len(restored)}
        rows.append({"file": path.name, **counts, "seconds": round(seconds, 1), "peak_mb": round(peak / 1e3)})
        for file in (source, result):
            file.unlink()
    return rows
