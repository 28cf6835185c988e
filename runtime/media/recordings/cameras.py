"""The pictures on some of a file's topics, as its messages go by."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from runtime.bundle.formats import Formats
from runtime.errors import FrameError, install_hint, is_installed
from runtime.frames import to_8_bits
from runtime.media.interface import SourceFrame
from runtime.media.parts import Parts
from runtime.media.recordings.messages import picture_channels
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.recordings.storage import Storage

if TYPE_CHECKING:
    from runtime.media.recordings.video_topic import VideoTopic


def chosen_channels(storage: Storage, topics: Collection[str]) -> tuple[dict[int, str], Parts]:
    """The topic of each, and how their messages lie in the blocks."""
    channels = {number: topic for number, topic in picture_channels(storage).items() if topic in topics}
    return channels, Parts(sum(block.counts.get(x, 0) for x in channels) for block in storage.blocks)


class Cameras:
    def __init__(self, on_undecoded: Callable[[RecordedPicture], object] = lambda _: None) -> None:
        """`on_undecoded` is called with each of a video's messages that will never give a picture."""
        self._on_undecoded = on_undecoded
        #: By topic.
        self.videos: dict[str, VideoTopic] = {}

    def take(self, picture: RecordedPicture) -> list[RecordedPicture]:
        """That picture; or, for a video, those that it lets the decoder finish."""
        if picture.video_codec is None:
            return [picture]
        if picture.channel.topic not in self.videos:
            if not is_installed("av"):
                raise FrameError(f"it is {picture.encoding} video, which needs PyAV; {install_hint('video')}")
            from runtime.media.recordings.video_topic import VideoTopic

            self.videos[picture.channel.topic] = VideoTopic(picture, self._on_undecoded)
        return self.videos[picture.channel.topic].decode(picture)

    def note_a_gap(self) -> None:
        for video in self.videos.values():
            video.note_a_gap()

    def finish(self) -> list[RecordedPicture]:
        return [picture for video in self.videos.values() for picture in video.decode(None)]

    def frame(self, picture: RecordedPicture, name: str = "") -> SourceFrame:
        if picture.video_codec:
            return SourceFrame(name, to_8_bits(self.videos[picture.channel.topic].pixels(picture)))
        pixel_format, pixels, _ = picture.decode()
        rgb = np.array(Formats(pixel_format).input_to_rgb(pixels), order="C")
        is_as_given = picture.is_raw or pixel_format.startswith("bayer")
        return SourceFrame(name, rgb, raw=(pixel_format, pixels) if is_as_given else None)
