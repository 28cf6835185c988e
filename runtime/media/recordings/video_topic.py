"""A topic whose messages are the packets of a video, which must be decoded and encoded in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
from mcap.records import Message

from runtime.errors import FrameError
from runtime.frames import Picture
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.video_colours import like, upright
from runtime.media.video_encoder import Encoder

#: A decoder holds back no more frames than this. Messages carry the times, so the rate only guides the encoder.
_MOST_DELAYED, _NOMINAL_RATE = 32, Fraction(30)


class VideoTopic:
    def __init__(self, first: RecordedPicture, on_undecoded: Callable[[RecordedPicture], object]) -> None:
        if "bayer" in first.encoding:
            raise FrameError(f"it is a mosaic packed as video ({first.encoding})")
        self._decoder: Any = av.CodecContext.create(str(first.video_codec), "r")
        self._keeps_codec = first.video_codec in ("h264", "hevc")
        self._encoder = Encoder("libx265" if first.video_codec == "hevc" else "libx264", _NOMINAL_RATE, at_once=True)
        #: The messages whose frames have not come out of the decoder, by their place in the topic.
        self._waiting: dict[int, RecordedPicture] = {}
        self._on_undecoded = on_undecoded
        self._needs_key_frame, self._last_time = True, 0
        #: Messages taken and pictures given; and, of the difference, the messages before the first picture.
        self.messages = self.pictures = self.before_first_picture = 0

    def decode(self, picture: RecordedPicture | None) -> list[RecordedPicture]:
        """The pictures whose frames are ready now. With None, those that the decoder still holds."""
        packet = None
        if picture is not None:
            if not len(picture.fields.data):  # An empty packet would end the stream.
                self._on_undecoded(picture)
                return []
            packet = av.Packet(bytes(picture.fields.data))
            packet.pts, self._waiting[self.messages] = self.messages, picture
            self._give_up(self.messages - _MOST_DELAYED)
            self.messages += 1
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            frames, self._needs_key_frame = [], True
        ready = []
        for frame in frames:
            self._needs_key_frame = frame.is_corrupt or (self._needs_key_frame and not frame.key_frame)
            if self._needs_key_frame:
                self._give_up(frame.pts)
            elif frame.pts in self._waiting:
                ready.append(self._waiting.pop(frame.pts))
                ready[-1].video_frame = frame
        if picture is None:
            for place in list(self._waiting):
                self._give_up(place)
        if ready and not self.pictures:
            self.before_first_picture = ready[0].video_frame.pts
        self.pictures += len(ready)
        return ready

    def _give_up(self, place: int) -> None:
        if place in self._waiting:
            self._on_undecoded(self._waiting.pop(place))

    def note_a_gap(self) -> None:
        """Frames that lean on lost ones would be false."""
        self._needs_key_frame = True

    @staticmethod
    def pixels(picture: RecordedPicture) -> Picture:
        return upright(picture.video_frame)

    def encode(self, picture: RecordedPicture, restored: Picture) -> Message:
        """It has key frames where the original has, and no frame that leans on a later one."""
        frame = picture.video_frame
        result = like(frame, restored)
        try:
            (packet,) = self._encoder.encode(frame, result, as_key_frame=frame.key_frame)
        except av.FFmpegError as error:
            raise FrameError(f"it cannot be encoded: {error.strerror}") from error
        changes: dict[str, Any] = {"flags": int(packet.is_keyframe)}
        changes |= dict.fromkeys(("width", "img_width"), result.width)
        changes |= dict.fromkeys(("height", "img_height"), result.height)
        if not self._keeps_codec:
            changes |= dict.fromkeys(("format", "encoding"), "h264")
        # Where the original's frames were stored out of order, these must still be played in theirs.
        self._last_time = max(self._last_time, picture.message.log_time)
        return replace(picture.message, data=picture.with_data(bytes(packet), **changes), log_time=self._last_time)
