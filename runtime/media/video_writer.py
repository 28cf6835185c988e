"""Remuxing a video file: restored tracks become H.264, and every other stream, chapter and tag is copied."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from runtime.media.containers import is_cover, open_container, private_boxes
from runtime.media.video_colours import bits_of
from runtime.media.video_encoder import Encoder

_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts"}
#: While it is written, an MP4 is in fragments, so that a full disk leaves one that plays.
_MP4_FLAGS = "hybrid_fragmented+frag_keyframe+delay_moov"
#: With x264's B-frames, decoding runs this many frames ahead of showing.
_REORDERED = 2
_STALE_TAGS = ("encoder", "duration", "major_brand", "minor_version", "compatible_brands", "bps", "number_of", "_stat")
#: What a frame can carry that PyAV cannot hand to an encoder.
_SIDE_DATA = {
    "A53_CC": "closed captions",
    "MASTERING_DISPLAY_METADATA": "HDR mastering levels",
    "DYNAMIC_HDR_PLUS": "HDR10+ levels",
    "DOVI_METADATA": "Dolby Vision levels",
    "SPHERICAL": "360-degree projection",
    "STEREO3D": "stereo layout",
    "ICC_PROFILE": "colour profile",
}


def _tags(source: Any) -> dict[str, str]:
    tags = {key: value for key, value in source.metadata.items() if not key.lower().startswith(_STALE_TAGS)}
    # Where a file holds it twice, FFmpeg joins the two, and then cannot parse its own text.
    if "creation_time" in tags:
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    return tags


def stream_name(stream: Any) -> str:
    return f"{stream.type} track {stream.index}"


def is_made_anew(stream: Any) -> bool:
    """An MP4 keeps its timecode and its chapters' titles in tracks, which FFmpeg writes from the tag and the list."""
    if stream.type != "data":
        return False
    return "timecode" in stream.metadata or 0 < stream.frames == len(stream.container.chapters())


def can_copy(stream: Any, suffix: str) -> bool:
    codec = getattr(stream, "name", None)
    if stream.codec_context is None and not codec:  # FFmpeg would drop the description that it cannot read.
        return False
    if suffix == ".ts" and stream.type == "audio" and str(codec).startswith("pcm"):  # It would lose its type.
        return False
    try:
        with av.open(io.BytesIO(), "w", _FORMATS[suffix]) as trial:
            trial.add_stream("mpeg4", 25)
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


class _Clock:
    """Keeps a stream's times rising. Where they start again, as in two segments that were joined, it runs on."""

    def __init__(self, least_step: int) -> None:
        self._least_step, self._shift, self._next = least_step, 0, 0
        self._last_read = self._last_given = -(1 << 62)
        #: Set for one stamp after a jump back, in case that was a single wrong one.
        self._shift_before_jump: int | None = None

    def time_for(self, stamp: int | None, duration: int) -> int:
        if stamp is None:
            stamp = self._next - self._shift
        if self._shift_before_jump is not None and stamp + self._shift_before_jump >= self._last_read:
            self._shift = self._shift_before_jump
        self._shift_before_jump = None
        if stamp + self._shift < self._last_read - 2 * duration:
            self._shift_before_jump, self._shift = self._shift, self._next - stamp
        self._last_read = stamp + self._shift
        self._last_given = max(self._last_read, self._last_given + self._least_step)
        self._next = self._last_given + max(1, duration)
        return self._last_given


class _CopiedTrack:
    def __init__(self, output: Any, source: Any) -> None:
        self._output, self._clock = output, _Clock(least_step=int(output.format.name != "matroska"))
        self.stream = self._add_stream(source)

    def _add_stream(self, source: Any) -> Any:
        return self._output.add_stream_from_template(source, opaque=True)

    def write(self, packet: Any) -> None:
        delay = 0 if None in (packet.pts, packet.dts) else packet.pts - packet.dts
        packet.dts = self._clock.time_for(packet.pts if packet.dts is None else packet.dts, packet.duration or 0)
        packet.pts = packet.dts + delay
        self._mux(packet)

    def _mux(self, packet: Any) -> None:
        packet.stream = self.stream
        self._output.mux(packet)

    def flush(self) -> None:
        pass


class _ConvertedSound(_CopiedTrack):
    def _add_stream(self, source: Any) -> Any:
        sound, rates = source.codec_context, av.Codec("aac", "w").audio_rates or [48000]
        layout = {1: "mono", 2: "stereo"}.get(sound.layout.nb_channels, sound.layout.name)
        return self._output.add_stream("aac", min(rates, key=lambda rate: abs(rate - sound.sample_rate)), layout=layout)

    def _mux(self, packet: Any) -> None:
        for frame in packet.decode():
            self._output.mux(self.stream.encode(frame))

    def flush(self) -> None:
        self._output.mux(self.stream.encode())


class _RestoredTrack:
    def __init__(self, output: Any, source: Any, first: av.VideoFrame, result: av.VideoFrame) -> None:
        self._output, self._source, self._clock = output, source, _Clock(least_step=1)
        rate = Fraction(str(source.guessed_rate or 25))
        self._step = max(1, round(1 / (rate * source.time_base)))
        #: The time and the duration of each frame that the encoder still holds, by its number.
        self._times: dict[int, tuple[int, int]] = {}
        self._decoding_times: deque[int] = deque()
        self._encoder = Encoder("libx264", rate, field_order=getattr(source.codec_context, "field_order", 0))  # PyAV 18
        self.stream = output.add_stream("libx264", rate)
        self._encoder.start(self.stream.codec_context, first, result)
        self.stream.time_base = source.time_base
        if source.sample_aspect_ratio:
            self.stream.codec_context.sample_aspect_ratio = source.sample_aspect_ratio
        matrix = first.side_data.get("DISPLAYMATRIX")
        if matrix:
            self.stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())

    def write(self, frame: av.VideoFrame, result: av.VideoFrame) -> None:
        is_avi = self._source.container.format.name == "avi"  # It stores only the times of decoding.
        time = self._clock.time_for(frame.dts if is_avi else frame.pts, self._step)
        if not self._encoder.frames:
            self._decoding_times.extend(time - self._step * early for early in range(_REORDERED, 0, -1))
        self._decoding_times.append(time)
        self._times[self._encoder.frames] = time, frame.duration or self._step
        self._mux(self._encoder.encode(frame, result))

    def flush(self) -> None:
        self._mux(self._encoder.flush())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.stream, packet.time_base = self.stream, self._source.time_base
            packet.pts, packet.duration = self._times.pop(packet.pts)
            packet.dts = self._decoding_times.popleft()
            self._output.mux(packet)


class VideoWriter:
    def __init__(
        self,
        target: Path,
        source: Any,
        first_frames: Mapping[int, tuple[av.VideoFrame, av.VideoFrame]],
        covers: Mapping[int, bytes],
    ) -> None:
        """`source` is the input's container. By stream: each restored track's first frame and result; and covers."""
        self._target, self._source = target, source
        #: A sentence for each thing that does not come through as it was.
        self.losses: list[str] = []
        # An MP4 has room either for tags of any name, or for a cover.
        flags = _MP4_FLAGS if covers else f"{_MP4_FLAGS}+use_metadata_tags"
        mp4_options = {"movflags": flags, "use_editlist": "1"}
        options = {".mkv": {}, ".ts": {"avoid_negative_ts": "disabled"}}.get(target.suffix, mp4_options)
        self._output = open_container(target, "w", container_options=options)
        self._output.metadata.update(_tags(source))
        self._output.set_chapters(source.chapters())
        self._tracks: dict[int, Any] = {}
        for stream in source.streams:
            if stream.index in first_frames:
                self._add(stream, _RestoredTrack(self._output, stream, *first_frames[stream.index]))
                self._note_what_frames_lose(stream, first_frames[stream.index][0])
            elif stream.index in covers and target.suffix == ".mkv":
                name = stream.metadata.get("filename", f"cover.{stream.name}")
                self._output.add_attachment(name, stream.metadata.get("mimetype", "image/jpeg"), covers[stream.index])
            elif not is_made_anew(stream):
                self._add_other(stream)

    def write(self, index: int, frame: av.VideoFrame, result: av.VideoFrame) -> None:
        self._tracks[index].write(frame, result)

    def copy(self, packet: av.Packet) -> None:
        if packet.stream_index in self._tracks:
            self._tracks[packet.stream_index].write(packet)

    def close(self) -> None:
        with self._output:
            for track in self._tracks.values():
                track.flush()

    def check(self) -> None:
        """Reads the result back, since FFmpeg drops in silence what a kind of file has no room for."""
        with open_container(self._target) as result:
            kept = {key.lower() for key in result.metadata}
            missing = [f"tag {key}" for key in _tags(self._source) if key.lower() not in kept]
            if len(result.chapters()) < len(self._source.chapters()):
                missing.append("list of chapters")
            if sum(map(is_cover, result.streams)) < sum(map(is_cover, self._source.streams)):
                missing.append("cover")
        if "mp4" in self._source.format.name:
            path = Path(self._source.name)
            with path.open("rb") as file:
                missing += [
                    f"private box {name!r}" for name in sorted(set(private_boxes(file, 0, path.stat().st_size)))
                ]
        self.losses += [f"its {what} is left out" for what in missing]

    def _add(self, source: Any, track: Any) -> None:
        track.stream.metadata.update(_tags(source))
        track.stream.disposition = source.disposition
        self._tracks[source.index] = track

    def _add_other(self, stream: Any) -> None:
        suffix = self._target.suffix
        if can_copy(stream, suffix):
            self._add(stream, _CopiedTrack(self._output, stream))
        elif stream.type == "audio" and stream.codec_context and stream.codec_context.sample_rate:
            self._add(stream, _ConvertedSound(self._output, stream))
            self.losses.append(f"its {stream_name(stream)} is converted to AAC: {suffix} cannot hold {stream.name}")
        else:
            self.losses.append(f"its {stream_name(stream)} is left out: FFmpeg cannot write it into {suffix}")

    def _note_what_frames_lose(self, stream: Any, frame: av.VideoFrame) -> None:
        lost = [what for kind, what in _SIDE_DATA.items() if frame.side_data.get(kind)]
        if bits_of(frame) > 10:
            lost.append(f"last {bits_of(frame) - 10} of {bits_of(frame)} bits")
        if any(component.is_alpha for component in frame.format.components):
            lost.append("transparency")
        self.losses += [f"its {stream_name(stream)} loses its {what}" for what in lost]
