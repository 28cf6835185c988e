"""What smoothing and carrying do to a video: its steadiness, its contrast, and its distance from the network's own."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import av
import numpy as np
from tqdm import tqdm

from export.engines.kernels import list_kernels
from runtime import Camera, FrameError, Restorer, VideoRestorer
from runtime.bundle.field_steps import StepName, step_file
from runtime.bundle.folder import Bundle
from runtime.bundle.parity import psnr
from runtime.frames import Frame, Size, resize, to_8_bits
from runtime.media.containers import opened_video, video_tracks
from runtime.media.video_colours import upright
from training.harms import local_contrast


@dataclass(frozen=True)
class Setting:
    smooth: float
    every: int

    def __str__(self) -> str:
        return f"--smooth {self.smooth:g} --every {self.every}"


PLAIN = Setting(0, 1)


@dataclass
class _Scores:
    """One figure for each frame."""

    level_added: list[float] = field(default_factory=list)
    contrast: list[float] = field(default_factory=list)
    psnr: list[float] = field(default_factory=list)
    is_restored: list[bool] = field(default_factory=list)


class _RememberingCamera(Camera):
    """Every setting gets the same frame, so the network runs once for it."""

    _last: tuple[Any, Any] = (None, None)

    def __call__(self, frame: Any, out: Any = None, stream: Any = None) -> Any:
        if frame is not self._last[0]:
            self._last = frame, super().__call__(frame, out, stream)
        return self._last[1]


class RememberingRestorer(Restorer):
    def _new_camera(self) -> Camera:
        return _RememberingCamera(self.bundle, self._backend, self._warm_ups, self._field_runner)


def score_settings(camera: Camera, video: Path, settings: list[Setting], most: int | None) -> list[dict[str, Any]]:
    """The first setting is the plain one. A frame of another size is resized to the bundle's nearest in shape."""
    if camera.scale > 1:
        raise FrameError("steadiness is measured for results of the input's size")
    formats = camera.formats
    restorers = {setting: VideoRestorer(camera, setting.smooth, setting.every) for setting in settings}
    scores = {setting: _Scores() for setting in settings}
    with opened_video(video) as container:
        track = video_tracks(container)[0]
        decoded = islice(container.decode(track), most)
        for item in tqdm(decoded, video.name, most or track.frames or None, unit="frame", leave=False):
            frame = formats.rgb_to_input(_at_a_size_of(camera, item))
            raw = formats.input_to_rgb(frame)
            raw_level, raw_contrast, plain = raw.mean(), local_contrast(raw), None
            for setting, found in scores.items():
                result = restorers[setting](frame, item.time or 0.0)
                picture = formats.output_to_rgb(result.frame)
                plain = picture if plain is None else plain
                found.level_added.append(picture.mean() - raw_level)
                found.contrast.append(local_contrast(picture) / max(raw_contrast, 1e-6))
                found.psnr.append(psnr(picture, plain))
                found.is_restored.append(result.status == "restored")
    if len(scores[PLAIN].psnr) < 2:
        raise FrameError("it has fewer than two frames")
    return [
        {
            "video": video.name,
            "size": str(Size.of(raw)),
            "setting": str(setting),
            "frames": len(found.psnr),
            "restored": sum(found.is_restored),
            "largest_jump": round(float(np.abs(np.diff(found.level_added)).max()), 2),
            "contrast_gained": round(fmean(found.contrast), 3),
            "psnr": None if setting == PLAIN else _pooled(found.psnr),
            "worst_psnr": None if setting == PLAIN else min(found.psnr),
        }
        for setting, found in scores.items()
    ]


def command_seconds(bundle: Path, video: Path, setting: Setting) -> float:
    """Of the whole restore command, with its start-up, decoding and encoding."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "runtime.restore", str(bundle), str(video), "--out", out, "--fit", "resize"]
        start = time.perf_counter()
        done = subprocess.run([*command, *str(setting).split()], capture_output=True, text=True)
        if done.returncode:
            raise FrameError(done.stderr.strip().splitlines()[-1])
        return time.perf_counter() - start


def mean_traffic(bundle: Bundle, settings: list[Setting]) -> list[dict[str, Any]]:
    """Of an RTX 3090's engines, a frame on average, if no cut brings the network's turn forward."""
    rows = []
    bundle.file(bundle.manifest.weights)
    for graph in bundle.manifest.graphs:
        network = list_kernels(bundle.file(graph.onnx)).traffic
        names: tuple[StepName, ...] = ("measure", "carry", "adjust")
        measure, carry, adjust = (list_kernels(bundle.file(step_file(graph.size, name))).traffic for name in names)
        for setting in settings:
            restored = network + (setting != PLAIN) * measure + bool(setting.smooth) * adjust
            mean = (restored + (setting.every - 1) * carry) / setting.every
            row = {"size": str(graph.size), "setting": str(setting), "restored_gb": restored / 1e9}
            rows.append({**row, "carried_gb": carry / 1e9 if setting.every > 1 else None, "mean_gb": mean / 1e9})
    return rows


def _at_a_size_of(camera: Camera, decoded: av.VideoFrame) -> Frame:
    picture = to_8_bits(upright(decoded))
    own = Size.of(picture)
    if own in camera.sizes:
        return picture
    return resize(picture, *min(camera.sizes, key=lambda size: abs(size.width / size.height - own.width / own.height)))


def _pooled(psnrs: list[float]) -> float:
    """Of the mean squared error over all frames."""
    return float(-10 * np.log10(np.mean(10 ** (-np.array(psnrs) / 10))))
