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
        video.width, video.height = size
        video.pix_fmt = "yuv444p"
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
