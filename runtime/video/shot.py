"""One frame of a video, and each thing that can be done with it. Files and the live pipeline both go through here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.backends.device_arrays import is_on_device, stream_handle, view_of
from runtime.backends.field_runner import FieldRunner
from runtime.bundle.field_steps import STEPS, Layout, StepName
from runtime.camera import Camera
from runtime.frames import Size
from runtime.video.field import Field, fit_field
from runtime.video.host_frames import HostFrames
from runtime.video.mask import Hidden, mask_tensors
from runtime.video.scenes import glance_at


def open_frames(camera: Camera, size: Size) -> HostFrames:
    layout = Layout(camera.formats, size, camera.scale)
    if not camera.takes_device_arrays:
        return HostFrames(layout)
    from runtime.video.device_frames import DeviceFrames  # It needs the CUDA bindings.

    assert camera.gpu is not None
    return DeviceFrames(layout, camera.gpu)


def checked_frame(camera: Camera, frame: Any, stream: Any) -> tuple[Any, Size]:
    """A host frame as it is, or a view of a device frame; and which of the bundle's sizes it has."""
    if not isinstance(frame, np.ndarray) and is_on_device(frame):
        camera.require_device_arrays()
        frame = view_of(frame, stream_handle(stream))
    return frame, camera.shapes.size_of(frame)


class PlacedMask:
    """A mask's tensors, where the backend works."""

    def __init__(self, hidden: Hidden, frames: HostFrames) -> None:
        self.sources, self.mask = map(frames.to_backend, mask_tensors(hidden, frames.layout))


@dataclass(frozen=True)
class Restoration:
    """What the network made of a frame. Its arrays are where the backend works."""

    frame: Any
    #: The frame as the network saw it: with its masked part filled in.
    seen: Any
    restored: Any
    #: The mean absolute difference between those two in the sampled rows, in levels.
    change: float
    field: Field | None


class Shot:
    """Results come back where the frame came from: on the host or on the GPU."""

    def __init__(self, frames: HostFrames, frame: Any, mask: PlacedMask | None = None) -> None:
        self._frames, self._frame, self._mask = frames, frame, mask
        self.size, self.is_on_device = frames.layout.size, not isinstance(frame, np.ndarray)
        self._rows = frames.frame_rows(frame)
        self.glance = glance_at(self._rows)

    def restore(self, camera: Camera, fits_field: bool) -> Restoration:
        frames, needs_steps = self._frames, fits_field or self._mask
        frame = seen = frames.to_backend(self._frame) if needs_steps else self._frame
        before, field = self._rows, None
        if self._mask:
            seen = self._run(camera.field_runner, "hide", frame=frame, sources=self._mask.sources)
            before = frames.frame_rows(seen)
        restored = frames.restore(camera, seen)
        after = frames.result_rows(restored)
        change = float((np.maximum(before, after) - np.minimum(before, after)).sum(dtype=np.uint32) / before.size)
        if fits_field:
            field = fit_field(self._run(camera.field_runner, "measure", frame=seen, restored=restored))
        return Restoration(frame, seen, restored, change, field)

    def finish(self, runner: FieldRunner | None, restoration: Restoration, field: Field | None) -> Any:
        """The network's result, with `field` in place of its own."""
        result, own = restoration.restored, restoration.field
        if field is not None and field is not own:
            result = self._run(runner, "adjust", frame=restoration.seen, restored=result, own_field=own, field=field)
        return self._given_back(runner, restoration.frame, result)

    def carry(self, runner: FieldRunner | None, field: Field) -> Any:
        """The frame under another frame's field."""
        frame = self._frames.to_backend(self._frame)
        return self._given_back(runner, frame, self._run(runner, "carry", frame=frame, field=field))

    def raw(self) -> Any:
        return self._frames.raw(self._frame)

    def empty_field(self) -> Field:
        """One that changes nothing."""
        return np.zeros(*self._frames.layout.tensor("field"))

    def _given_back(self, runner: FieldRunner | None, frame: Any, result: Any) -> Any:
        if self._mask:
            result = self._run(runner, "reveal", frame=frame, restored=result, mask=self._mask.mask)
        return result if self.is_on_device or isinstance(result, np.ndarray) else self._frames.to_host(result)

    def _run(self, runner: FieldRunner | None, step: StepName, **inputs: Any) -> Any:
        assert runner is not None
        output = STEPS[step][1]
        out = self._frames.layout.tensor(output).empty() if step == "measure" else self._frames.empty(output)
        return runner.run(self.size, step, out, **inputs)
