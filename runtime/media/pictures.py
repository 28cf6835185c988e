"""A file's pictures through a bundle, one by one or as a camera's track, with the options that the user gave."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from runtime.bundle.formats import InputFormat
from runtime.camera import Camera
from runtime.errors import FrameError
from runtime.fit import Fit, fitted, fitting_size, restore_through
from runtime.frames import Frame, Picture, Size, enlarge
from runtime.restorer import Restorer
from runtime.video.mask import Mask
from runtime.video.options import VideoOptions, video_options
from runtime.video.shot import PlacedMask, Shot, open_frames
from runtime.video.track import Track, Turn

_SMALL_FRAME, _SMALL_FRAMES_AT_ONCE = 640 * 360, 3
#: The name of the mask that serves all cameras but those with their own.
_ANY_CAMERA = ""


@dataclass(frozen=True)
class Settings:
    fit: Fit | None = None
    compare: bool = False
    smooth: float | None = None
    every: int = 1
    #: By topic.
    masks: Mapping[str, Mask] = field(default_factory=dict)


def read_masks(arguments: Sequence[str], topics: Collection[str]) -> dict[str, Mask]:
    """From FILE or TOPIC=FILE."""
    masks = {}
    for argument in arguments:
        topic, path = _ANY_CAMERA, argument
        if "=" in argument and not Path(argument).exists():
            named, _, path = argument.partition("=")
            topic = next((known for known in topics if known.strip("/") == named.strip("/")), _ANY_CAMERA)
            if topic == _ANY_CAMERA:
                raise FrameError(f"--mask names {named}, but the topics to restore are: {', '.join(topics) or 'none'}")
        if topic in masks:
            raise FrameError(f"there are two masks for {topic or 'every camera'}; write each as TOPIC=FILE")
        masks[topic] = Mask(Path(path).expanduser())
    return masks


class PictureRestorer:
    """Several threads may call it at once."""

    def __init__(self, restorer: Restorer, settings: Settings) -> None:
        self._restorer, self._settings = restorer, settings
        # A small frame leaves the CPU's cores partly idle, so several go at once. Large ones would need the memory.
        is_small = restorer.gpu is None and max(map(math.prod, restorer.sizes)) <= _SMALL_FRAME
        self._free_cameras = threading.Semaphore(_SMALL_FRAMES_AT_ONCE if is_small else 1)
        camera = restorer.camera()
        self._idle_cameras = [camera]
        self.options = video_options(camera, settings.smooth, settings.every, has_mask=bool(settings.masks))
        self._runner = camera.field_runner
        self._frames = {size: open_frames(camera, size) for size in restorer.sizes}
        self._placed_masks: dict[Mask, PlacedMask] = {}
        self._placing = threading.Lock()

    def __call__(self, pixels: Picture, pixel_format: InputFormat = "rgb") -> Picture:
        """A photo, which follows nothing."""
        turn = Track(self._camera, self._runner, VideoOptions(smooth=0, every=1)).turn(0)
        return self.restore(turn, self._settings.masks.get(_ANY_CAMERA), pixels, pixel_format)

    def track(self, name: str) -> PictureTrack:
        masks = self._settings.masks
        return PictureTrack(
            self, Track(self._camera, self._runner, self.options), masks.get(name, masks.get(_ANY_CAMERA))
        )

    def restore(self, turn: Turn, mask: Mask | None, pixels: Picture, pixel_format: InputFormat) -> Picture:
        """A frame that the bundle could take live goes in as it is. Any YUV is read with the bundle's matrix."""
        restorer = self._restorer
        formats = replace(restorer.formats, input=pixel_format)
        size = formats.size_of_input(pixels.shape)
        if mask:
            mask.require_size(size)

        def through_bundle(frame: Frame) -> Any:
            frames = self._frames[restorer.shapes.size_of(frame)]
            return turn.run(Shot(frames, frame, self._placed(mask) if mask else None))

        if formats == restorer.formats and size in restorer.sizes and pixels.dtype == np.uint8:
            restored = formats.output_to_rgb(through_bundle(pixels))
        else:
            picture = formats.input_to_rgb(pixels)
            restored = restore_through(through_bundle, restorer.shapes, picture, self._settings.fit)
            if mask:  # The bundle gave those pixels back as it got them, which was at another size or depth.
                hidden = enlarge(mask.hidden, restorer.scale)
                restored = np.where(hidden[..., None], enlarge(picture, restorer.scale), restored)
        if self._settings.compare:
            return np.hstack([enlarge(formats.input_to_rgb(pixels), restorer.scale), restored])
        return restored

    @contextmanager
    def _camera(self) -> Iterator[Camera]:
        """Each costs a run of the network to prove, so another is opened only when all are busy."""
        with self._free_cameras:
            try:
                camera = self._idle_cameras.pop()
            except IndexError:
                camera = self._restorer.camera()
            try:
                yield camera
            finally:
                self._idle_cameras.append(camera)

    def _placed(self, mask: Mask) -> PlacedMask:
        """Fitted to the bundle as its frames are. A pixel that any hidden one has a part in is hidden."""
        with self._placing:
            if mask not in self._placed_masks:
                size = fitting_size(Size.of(mask.hidden), self._restorer.sizes, self._settings.fit)
                picture = np.dstack([mask.hidden * np.uint8(255)] * 3)
                hidden = fitted(picture, size, self._settings.fit)[..., 0] > 0
                self._placed_masks[mask] = PlacedMask(hidden, self._frames[size])
            return self._placed_masks[mask]


@dataclass(frozen=True)
class PictureTrack:
    restorer: PictureRestorer
    track: Track
    mask: Mask | None

    def turn(self, seconds: float) -> PictureTurn:
        return PictureTurn(self.restorer, self.track.turn(seconds), self.mask)


@dataclass(frozen=True)
class PictureTurn:
    restorer: PictureRestorer
    turn: Turn
    mask: Mask | None

    @property
    def status(self) -> str:
        return self.turn.status

    @property
    def change(self) -> float | None:
        return self.turn.change

    def __call__(self, pixels: Picture, pixel_format: InputFormat = "rgb") -> Picture:
        return self.restorer.restore(self.turn, self.mask, pixels, pixel_format)

    def __enter__(self) -> PictureTurn:
        return self

    def __exit__(self, *_: object) -> None:
        self.turn.end()
