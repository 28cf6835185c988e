"""What a video's result keeps beside its pictures."""

import os
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest
from PIL import Image

from runtime import FrameError
from runtime.media.video import VideoFile
from tests.helpers import noise, red_halved
from tests.videos import EachFrame, add_track, encode, picture, write_plain_video

TICK = Fraction(1, 25)


def unchanged(path):
    target = path.with_name(f"result{VideoFile(path).result_suffix}")
    return target, VideoFile(path).rewrite(target, EachFrame())


def frames_of(path, track=0):
    with av.open(str(path)) as file:
        return list(file.decode(video=track))


def packets_of(path, kind):
    with av.open(str(path)) as file:
        packets = (x for x in file.demux() if x.stream.type == kind and x.size)
        return [(round(float(x.pts * x.time_base), 3), bytes(x)) for x in packets]


def packet(stream, content, tick):
    made = av.Packet(content)
    made.stream, made.time_base, made.pts, made.dts, made.duration = stream, TICK, tick, tick, 1
    return made


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_each_track_is_restored_whatever_its_length(suffix, restore, tmp_path):
    path = tmp_path / f"a{suffix}"
    with av.open(str(path), "w") as file:
        front, rear = add_track(file), add_track(file)
        rear.metadata["language"], rear.disposition = "deu", av.stream.Disposition.default
        file.mux(encode(front, [picture(0)] * 5) + encode(rear, [picture(50)] * 60))
    result = restore(path)
    for track, (index, count) in enumerate([(0, 5), (50, 60)]):
        colours = [frame.to_ndarray(format="rgb24")[32, 40] for frame in frames_of(result, track)]
        np.testing.assert_allclose(colours, [red_halved(picture(index))[32, 40]] * count, atol=5)
    with av.open(str(result)) as file:
        assert file.streams[1].language == "deu" and file.streams[1].disposition & av.stream.Disposition.default


def test_a_track_that_the_bundle_refuses_is_copied_into_a_part(restore, tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as file:
        front, rear = add_track(file), add_track(file, (32, 32))
        file.mux(encode(front, [picture(0)] * 5) + encode(rear, [picture(0, 32, 32)] * 5))
    with pytest.raises(FrameError, match=r"video track 1 is not restored: the frame is 32x32.*a\.partial\.mp4"):
        restore(path)
    before, after = ([x.to_ndarray() for x in frames_of(x, 1)] for x in (path, tmp_path / "out" / "a.partial.mp4"))
    assert len(before) == 5 and np.array_equal(before, after)


@pytest.mark.parametrize(("name", "kind"), [("a.mp4", "mp4"), ("a.insv", "mp4"), ("a.MTS", "mpegts")])
def test_a_data_track(name, kind, tmp_path):
    path = tmp_path / name
    with av.open(str(path), "w", kind) as file:
        pictures, places = add_track(file), file.add_data_stream("bin_data")
        places.time_base = Fraction(1, 1000)
        for tick, encoded in enumerate(encode(pictures, [picture(0)] * 10)):
            file.mux([encoded, packet(places, b"at %d" % tick, tick)])
    target, losses = unchanged(path)
    assert packets_of(target, "data") == packets_of(path, "data") != [] and not losses
    assert [x.time for x in frames_of(target)] == [x.time for x in frames_of(path)]


def test_subtitles_an_attachment_and_a_cover(tmp_path):
    (tmp_path / "a.srt").write_text("".join(f"1\n00:00:00,040 --> 00:00:00,200\n{x}\n\n" for x in ("50 km/h", "north")))
    cover = BytesIO()
    Image.fromarray(noise()).save(cover, "png")
    path = tmp_path / "a.mkv"
    with av.open(str(path), "w") as file, av.open(str(tmp_path / "a.srt")) as words:
        pictures, text = add_track(file), file.add_stream_from_template(words.streams[0])
        file.add_attachment("lens.yaml", "text/plain", b"focal: 4")
        file.add_attachment("cover.png", "image/png", cover.getvalue())
        for cue in (x for x in words.demux() if x.size):
            cue.stream = text
            file.mux(cue)
        file.mux(encode(pictures, [picture(0)] * 10))
    target, losses = unchanged(path)
    assert packets_of(target, "subtitle") == [(0.04, b"50 km/h"), (0.04, b"north")] and not losses
    assert b"focal: 4" in target.read_bytes() and cover.getvalue() in target.read_bytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_chapters_and_tags(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    with av.open(str(path), "w") as file:
        track = add_track(file)
        file.metadata["title"] = "Monday"
        spans = {"Town": (0, 5), "Bridge": (5, 100)}  # The last outlasts the pictures.
        file.set_chapters(
            [
                {"id": 1 + start, "start": start, "end": end, "time_base": TICK, "metadata": {"title": title}}
                for title, (start, end) in spans.items()
            ]
        )
        file.mux(encode(track, [picture(0)] * 10))
    target, losses = unchanged(path)
    with av.open(str(path)) as before, av.open(str(target)) as after:
        chapters = [(x["metadata"]["title"], x["start"] * x["time_base"]) for x in after.chapters()]
        assert chapters == [("Town", 0), ("Bridge", 5 * TICK)] and after.metadata["title"] == "Monday"
        assert [x.type for x in after.streams] == [x.type for x in before.streams] and not losses


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_a_timecode(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    with av.open(str(path), "w") as file:
        track = add_track(file)
        track.metadata["timecode"] = "01:02:03:04"
        file.mux(encode(track, [picture(0)] * 10))
    target, losses = unchanged(path)
    with av.open(str(target)) as file:
        assert [x.metadata["timecode"] for x in file.streams] == ["01:02:03:04"] * 2 and not losses


def test_an_mp4s_cover(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as file:
        track, cover = add_track(file), file.add_stream("mjpeg")
        cover.codec_context.width, cover.codec_context.height, cover.codec_context.pix_fmt = 64, 48, "yuvj420p"
        cover.disposition = av.stream.Disposition.attached_pic
        (jpeg,) = encode(cover, [noise()])
        file.mux([jpeg, *encode(track, [picture(0)] * 10)])
    target, losses = unchanged(path)
    assert bytes(jpeg) in target.read_bytes() and len(frames_of(target)) == 10 and not losses


def test_a_dashcams_own_box_is_named(tmp_path):
    path = write_plain_video(tmp_path / "a.mp4", "libx264")
    path.write_bytes(path.read_bytes() + b"\0\0\0\x0cgps 51.5")
    assert unchanged(path)[1] == ["its private box 'gps' is left out"]


def test_sound_that_ffmpeg_does_not_know_is_named(restore, tmp_path, caplog):
    path = write_plain_video(tmp_path / "a.mkv", "libx264", sound="aac")
    path.write_bytes(path.read_bytes().replace(b"A_AAC", b"A_OWN"))
    assert len(frames_of(restore(path))) == 30 and "a.mkv: its audio track 1 is left out" in caplog.text


TICKS = {
    "repeated": [n - n % 2 for n in range(50)],
    "a coarse clock": [n - n % 10 for n in range(50)],
    "a gap": [n + 100 * (n > 20) for n in range(50)],
}


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize("name", TICKS)
def test_odd_timestamps_do_not_drift(name, suffix, tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(str(path), "w") as file:
        for encoded, tick in zip(encode(add_track(file), [picture(0)] * 50), TICKS[name], strict=True):
            encoded.pts = encoded.dts = tick
            file.mux(encoded)
    target = tmp_path / f"b{suffix}"
    VideoFile(path).rewrite(target, EachFrame())
    assert [x.time for x in frames_of(target)] == pytest.approx([tick / 25 for tick in TICKS[name]], abs=0.02)


def test_one_wrong_timestamp_shifts_no_other_frame(tmp_path):
    path = tmp_path / "a.ts"
    with av.open(str(path), "w") as file:
        file.mux(encode(add_track(file), [picture(0)] * 40))
    data = bytearray(path.read_bytes())
    stamps = [place + 9 for place in range(len(data)) if data[place : place + 4] == b"\0\0\1\xe0"]
    data[stamps[30] : stamps[30] + 5] = data[stamps[2] : stamps[2] + 5]
    path.write_bytes(data)
    assert np.diff([x.time for x in frames_of(unchanged(path)[0])]) == pytest.approx([0.04] * 39)


def test_a_size_that_changes_is_kept_and_named(tmp_path):
    sizes = [(64, 48), (96, 32), (64, 48)]
    segments = (write_plain_video(tmp_path / "one.ts", "libx264", 5, lambda i, x=x: picture(i, *x)) for x in sizes)
    path = tmp_path / "a.ts"
    path.write_bytes(b"".join(segment.read_bytes() for segment in segments))
    target, (note,) = unchanged(path)
    assert [(x.width, x.height) for x in frames_of(target)] == [x for x in sizes for _ in range(5)]
    assert "changes size to 96x32" in note


@pytest.mark.parametrize("layout", ["yuv420p10le", "yuv422p10le", "yuv444p10le"])
def test_ten_bits_keep_their_levels(layout, restore, tmp_path):
    def luma(frame):
        return np.frombuffer(frame.planes[0], "<u2").reshape(48, -1)[:, :64].astype(int)

    ramp = np.linspace(0, 65535, 48 * 64).astype(np.uint16).reshape(48, 64, 1).repeat(3, axis=2)
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as file:
        file.mux(encode(add_track(file, layout=layout), [ramp] * 3))
    seen = []
    VideoFile(path).rewrite(tmp_path / "b.mp4", EachFrame(lambda frame: seen.append(frame) or frame))
    before, after = frames_of(path)[0], frames_of(tmp_path / "b.mp4")[0]
    np.testing.assert_allclose(seen[0], ramp.astype(int), atol=257)
    assert abs(np.mean(luma(after) - luma(before))) < 0.8  # A fifth of a level of 8 bits.
    result = frames_of(restore(path))[0]
    assert result.format.name == layout and len(np.unique(luma(result))) > 256


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_file_that_lacks_only_its_last_frames_is_cut_short(suffix, tmp_path):
    options = {"movflags": "faststart"} if suffix == ".mp4" else None
    path = write_plain_video(tmp_path / f"a{suffix}", "mpeg4", container_options=options)
    with av.open(str(path)) as file:
        os.truncate(path, [x.pos for x in file.demux()][28])
    with pytest.raises(FrameError, match=r"stopped after 2\d frames.*cut short"):
        unchanged(path)


def test_a_damaged_frame_costs_no_later_ones(tmp_path):
    path = write_plain_video(tmp_path / "a.avi", "mjpeg")
    with av.open(str(path)) as file:
        lost = [bytes(x) for x in file.demux()][10]
    path.write_bytes(path.read_bytes().replace(lost, bytes(len(lost))))
    with pytest.raises(FrameError, match="1 of its frames cannot be decoded"):
        unchanged(path)
    assert len(frames_of(tmp_path / "result.mkv")) == 29


def test_a_frame_that_the_decoder_patches_up_is_named(tmp_path):
    path = write_plain_video(tmp_path / "a.mp4", "libx264", image=lambda number: noise(seed=number))
    assert unchanged(path)[1] == []
    with av.open(str(path)) as file:
        packet = [bytes(packet) for packet in file.demux()][10]
    half = len(packet) // 2
    path.write_bytes(path.read_bytes().replace(packet, packet[:half] + bytes(len(packet) - half)))
    (note,) = unchanged(path)[1]
    assert "1 of its frames are damaged" in note
