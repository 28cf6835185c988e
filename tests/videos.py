from contextlib import nullcontext
from fractions import Fraction

import av
import numpy as np

#: In milliseconds, and uneven, as a camera's are.
TIMES = [40 * i + 15 * (i % 3 == 2) for i in range(60)]


def picture(index, width=64, height=48):
    frame = np.full((height, width, 3), (200, 4 * index, 50), np.uint8)
    frame[:16, :16] = 250
    return frame


def write_video(path, rotation=0, audio=False, bt709=False, size=(64, 48)):
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as output:
        video = output.add_stream("libx264", 25, {"crf": "4"})
        video.codec_context.width, video.codec_context.height = size
        video.codec_context.pix_fmt = "yuv444p"
        video.time_base = video.codec_context.time_base = Fraction(1, 1000)
        if bt709:
            video.codec_context.colorspace = 1
        if rotation:
            video.set_display_rotation(rotation)
        sound = output.add_stream("aac", 8000, layout="mono") if audio else None
        for index, time in enumerate(TIMES):
            frame = av.VideoFrame.from_ndarray(picture(index, *size))
            frame = frame.reformat(format="yuv444p", dst_colorspace="ITU709" if bt709 else "ITU601")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(video.encode(frame))
        output.mux(video.encode())
        if sound:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(19200, dtype=np.float32))[None], "fltp", "mono")
            tone.sample_rate, tone.pts = 8000, 0
            output.mux([*sound.encode(tone), *sound.encode()])
    return path


def write_plain_video(path, codec, frames=30, image=picture, sound=None, container_options=None, **settings):
    """At 25 frames a second. `settings` are the encoder's attributes, and `sound` is an audio codec."""
    with av.open(str(path), "w", container_options=container_options) as output:
        stream = output.add_stream(codec, 25, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream.codec_context.height, stream.codec_context.width = image(0).shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        audio = sound and output.add_stream(sound, 8000, layout="mono")
        for index in range(frames):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image(index))))
            if audio:
                tone = av.AudioFrame.from_ndarray(0.5 * np.sin(np.arange(320, dtype=np.float32))[None], "fltp", "mono")
                tone.sample_rate, tone.pts = 8000, 320 * index
                output.mux(audio.encode(tone))
        output.mux([*stream.encode(), *(audio.encode() if audio else ())])
    return path


def add_track(file, size=(64, 48), layout="yuv420p"):
    track = file.add_stream("libx264", 25, {"qp": "1", "bf": "0"})
    track.codec_context.width, track.codec_context.height = size
    track.codec_context.pix_fmt = layout
    return track


def encode(encoder, pictures):
    """Their packets, at 25 a second."""
    packets = []
    for number, pixels in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le")
        frame.pts, frame.time_base = number, Fraction(1, 25)
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


class EachFrame:
    """A change that is one function of a frame, whatever came before it."""

    def __init__(self, function=lambda frame: frame):
        self.function = function

    def track(self, name):
        return self

    def turn(self, seconds):
        return nullcontext(self.function)
