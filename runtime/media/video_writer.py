"""Writing restored frames as H.264, close to lossless, with all else of their source that the file can hold."""

from __future__ import annotations

import io
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from runtime.media.containers import open_container
from runtime.media.video_colours import matrix_of

#: While it is written, an MP4 is in fragments, so that a full disk leaves one that plays.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented+frag_keyframe+delay_moov+use_metadata_tags", "use_editlist": "1"}
_STALE_TAGS = ("encoder", "duration", "major_brand", "minor_version", "compatible_brands", "bps", "number_of", "_stat")
_LIMITED_RANGE, _CONSTANT_LUMINANCE, _BT2020 = 1, 10, 9
_TOP_FIELD_FIRST, _BOTTOM_FIELD_FIRST = (2, 4), (3, 5)


def _tags(source: Any) -> dict[str, str]:
    tags = {key: value for key, value in source.metadata.items() if not key.lower().startswith(_STALE_TAGS)}
    if (
        "creation_time" in tags
    ):  # Where a file holds it twice, FFmpeg joins the two, and then cannot parse its own text.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    return tags


class _Clock:
    """Carries a stream's times on where they start again, as in two segments that were joined."""

    def __init__(self) -> None:
        self._shift, self._last, self._next = 0, -(1 << 62), 0

    def shift_for(self, stamp: int | None, duration: int) -> int:
        """What to add to this stamp. With none, the stamp itself."""
        if stamp is not None and stamp + self._shift <= self._last:
            self._shift = self._next - stamp
        self._last = self._next if stamp is None else stamp + self._shift
        self._next = self._last + max(1, duration)
        return self._last if stamp is None else self._shift


class _Sound:
    """Copied; or converted to AAC, where the file cannot hold its codec."""

    def __init__(self, output: Any, source: Any) -> None:
        self._output, self._clock = output, _Clock()
        self._is_copied = _can_copy(source, output.format.name)
        self._stream = output.add_stream_from_template(source) if self._is_copied else _aac_like(output, source)
        self._stream.metadata.update(_tags(source))

    def write(self, packet: Any) -> None:
        shift = self._clock.shift_for(packet.dts, packet.duration or 0)
        packet.dts, packet.pts = (packet.dts or 0) + shift, (packet.pts or 0) + shift
        if self._is_copied:
            packet.stream = self._stream
            self._output.mux(packet)
        else:
            for frame in packet.decode():
                self._output.mux(self._stream.encode(frame))

    def flush(self) -> None:
        if not self._is_copied:
            self._output.mux(self._stream.encode())


def _can_copy(source: Any, container: str) -> bool:
    try:
        with av.open(io.BytesIO(), "w", container) as trial:
            trial.add_stream_from_template(source)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _aac_like(output: Any, source: Any) -> Any:
    rates = av.Codec("aac", "w").audio_rates or [48000]
    layout = {1: "mono", 2: "stereo"}.get(source.layout.nb_channels, source.layout.name)
    return output.add_stream("aac", min(rates, key=lambda rate: abs(rate - source.rate)), layout=layout)


class VideoWriter:
    def __init__(self, target: Path, source: Any, first: av.VideoFrame, result: av.VideoFrame) -> None:
        """`source` is the input's video stream, `first` its first frame, and `result` that frame restored."""
        options = {} if target.suffix == ".mkv" else _MP4_OPTIONS
        self._output: Any = open_container(target, "w", container_options=options)
        self._output.metadata.update(_tags(source.container))
        self._clock, self._is_avi = _Clock(), source.container.format.name == "avi"
        rate = source.guessed_rate or Fraction(25)
        self._step = max(1, round(1 / (rate * source.time_base)))

        settings = {"crf": "16", "preset": "veryfast"}
        fields = getattr(source.codec_context, "field_order", None)  # From PyAV 18.
        if fields in (*_TOP_FIELD_FIRST, *_BOTTOM_FIELD_FIRST):
            settings |= {"flags": "+ildct+ilme", "x264-params": "tff=1" if fields in _TOP_FIELD_FIRST else "bff=1"}
        self._stream = stream = self._output.add_stream("libx264", rate, settings)
        stream.metadata.update(_tags(source))
        stream.width, stream.height, stream.pix_fmt = result.width, result.height, result.format.name
        codec = stream.codec_context
        stream.time_base = codec.time_base = source.time_base
        codec.thread_type, codec.color_range = "FRAME", _LIMITED_RANGE
        if fields:
            codec.field_order = fields
        codec.colorspace = _BT2020 if matrix_of(first) == _CONSTANT_LUMINANCE else matrix_of(first)
        codec.color_primaries, codec.color_trc = first.color_primaries, first.color_trc
        if source.sample_aspect_ratio:
            codec.sample_aspect_ratio = source.sample_aspect_ratio
        if matrix := first.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
        self._sounds = {audio.index: _Sound(self._output, audio) for audio in source.container.streams.audio}

    def write(self, source: av.VideoFrame, result: av.VideoFrame) -> None:
        stamp = source.dts if self._is_avi else source.pts  # AVI stores only the times of decoding.
        result.pts = (stamp or 0) + self._clock.shift_for(stamp, self._step)
        result.time_base, result.duration = source.time_base or self._stream.codec_context.time_base, source.duration
        self._output.mux(self._stream.encode(result))

    def write_sound(self, packet: av.Packet) -> None:
        self._sounds[packet.stream.index].write(packet)

    def close(self) -> None:
        with self._output:
            self._output.mux(self._stream.encode())
            for sound in self._sounds.values():
                sound.flush()
