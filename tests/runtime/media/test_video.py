import os
import re
import resource

import av
import numpy as np
import pytest

from runtime import FrameError
from runtime.media.sources import open_frames
from runtime.media.video import VideoFile
from runtime.media.video_colours import upright
from tests.helpers import command, noise, red_halved, refusal, succeeds
from tests.videos import TIMES, EachFrame, picture, write_plain_video, write_video


def decode(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def sound(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0) if packet.size]


@pytest.mark.parametrize(("name", "bt709"), [("a:b.mp4", False), ("a.mkv", True)])
def test_frames_timestamps_colours_and_audio_are_kept(name, bt709, red_halver, tmp_path):
    source = write_video(tmp_path / name, audio=True, bt709=bt709)
    succeeds(command("runtime.restore", red_halver(), name, "--out", "out", cwd=tmp_path))
    frames = decode(tmp_path / "out" / name)
    assert len(frames) == len(TIMES)
    assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in decode(source)], abs=1e-3)
    for index, frame in enumerate(frames):
        np.testing.assert_allclose(frame.to_ndarray(format="rgb24")[32, 40], red_halved(picture(index))[32, 40], atol=6)
    assert sound(tmp_path / "out" / name) == sound(source) != []


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_the_network_sees_it_upright_and_the_rotation_is_kept(rotation, tmp_path):
    seen = []
    VideoFile(write_video(tmp_path / "a.mp4", rotation, size=(63, 47))).rewrite(
        tmp_path / "b.mp4", EachFrame(lambda frame: seen.append(frame) or frame)
    )
    np.testing.assert_allclose(np.min(seen, axis=0).astype(int), np.rot90(picture(0, 63, 47), rotation // 90), atol=12)
    first = decode(tmp_path / "b.mp4")[0]
    assert (first.rotation - rotation) % 360 == 0 and (first.width, first.height) == (63, 47)
    assert first.to_ndarray(format="rgb24")[4, 4].min() > 240


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_video_that_is_cut_short_keeps_what_was_restored(suffix, tmp_path):
    source = write_video(tmp_path / f"a{suffix}")
    with av.open(str(source)) as container:
        os.truncate(source, [packet.pos for packet in container.demux(video=0)][30] + 10)
    with pytest.raises(FrameError, match=r"stopped after \d+ frames, at [\d.]+ s.*cut short") as error:
        VideoFile(source).rewrite(tmp_path / f"b{suffix}", EachFrame())
    assert 20 < len(VideoFile(tmp_path / f"b{suffix}")) == int(re.search(r"after (\d+)", str(error.value))[1]) <= 31


def test_a_file_that_is_no_video_writes_nothing(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(FrameError, match=r"a\.mp4 cannot be read"):
        VideoFile(tmp_path / "a.mp4").rewrite(tmp_path / "b.mp4", EachFrame())
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".avi", "mpeg4"), (".avi", "libx264"), (".ts", "libx264"), (".webm", "libvpx")]
)
def test_other_containers(suffix, codec, tmp_path):
    VideoFile(write_plain_video(tmp_path / f"a{suffix}", codec)).rewrite(tmp_path / "b.mkv", EachFrame())
    assert np.diff([frame.time for frame in decode(tmp_path / "b.mkv")]) == pytest.approx([0.04] * 29)


def test_a_video_of_another_size_is_refused_with_the_ways_out(red_halver, tmp_path):
    source = write_video(tmp_path / "a.mp4", size=(32, 32))
    assert "--fit pad" in refusal(command("runtime.restore", red_halver(), source, "--out", tmp_path / "out"))
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".mp4", "libx264"),
        (".mkv", "libx264"),
        (".ts", "libx264"),
        (".avi", "libx264"),
        (".h264", "libx264"),
        (".webm", "libvpx"),
    ],
)
def test_any_frame_can_be_read_by_its_number(suffix, codec, tmp_path):
    source = write_plain_video(tmp_path / f"a{suffix}", codec, frames=60, gop_size=7)
    video, in_order = open_frames(source), list(map(upright, decode(source)))
    assert len(video) == 60
    for indices in (*([i] for i in range(60)), [3, 4, 30, 31, 59], range(60)):
        assert np.array_equal([item.frame for item in video.read(indices)], [in_order[i] for i in indices])


def write_planes(path, yuv, size=(64, 48), options=None, tags=None, **settings):
    """Three frames of one colour, as 4:2:0 with no loss."""
    with av.open(str(path), "w", container_options={"movflags": "use_metadata_tags"}) as output:
        output.metadata.update(tags or {})
        stream = output.add_stream("libx264", 25, options or {"qp": "0"}, width=size[0], height=size[1])
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        planes = np.repeat(np.uint8(yuv), np.array([4, 1, 1]) * size[0] * size[1] // 4).reshape(-1, size[0])
        for _ in range(3):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        output.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("size", "settings", "red", "blue", "tag"),
    [
        ((64, 48), {}, 0.299, 0.114, 6),
        ((1280, 720), {}, 0.2126, 0.0722, 1),
        ((64, 48), {"colorspace": 9}, 0.2627, 0.0593, 9),
        ((64, 48), {"colorspace": 1, "color_range": 2}, 0.2126, 0.0722, 1),
    ],
)
def test_colours_are_read_as_a_player_reads_them_and_tagged_as_they_are(size, settings, red, blue, tag, tmp_path):
    source, seen = write_planes(tmp_path / "a.mp4", (120, 90, 170), size, **settings), []
    VideoFile(source).rewrite(tmp_path / "b.mp4", EachFrame(lambda frame: seen.append(frame) or frame))
    y, u, v = (120, -38, 42) if "color_range" in settings else np.array([104 / 219, -38 / 224, 42 / 224]) * 255
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = [r, (y - red * r - blue * b) / (1 - red - blue), b]
    result = decode(tmp_path / "b.mp4")[0]
    np.testing.assert_allclose([seen[0][9, 9], upright(result)[9, 9]], [expected] * 2, atol=1.6)
    assert (result.colorspace, result.color_range) == (tag, 1)


@pytest.mark.parametrize("level", [40, 125, 126, 127, 200])
def test_grey_stays_as_bright_as_it_was(level, tmp_path):
    VideoFile(write_planes(tmp_path / "a.mp4", (level, 128, 128))).rewrite(tmp_path / "b.mp4", EachFrame())
    planes = decode(tmp_path / "b.mp4")[1].to_ndarray(format="yuv420p")
    assert abs(planes[:48].mean() - level) < 0.2 and abs(planes[48:].mean() - 128) < 0.2


@pytest.mark.skipif(av.__version__ < "18", reason="it does not tell the order of fields")
@pytest.mark.parametrize(("suffix", "first"), [(".mov", "tff"), (".mp4", "bff"), (".mkv", "tff")])
def test_interlacing_time_and_place_are_kept(suffix, first, tmp_path):
    tags = {"creation_time": "2024-05-06T07:08:09.000000Z", "location": "+48.8577+002.2950/"}
    options = {"flags": "+ildct+ilme", "x264-params": f"{first}=1"}
    fields = {"tff": 2, "bff": 3}[first]
    source = write_planes(tmp_path / f"a{suffix}", (99, 128, 128), options=options, tags=tags, field_order=fields)
    result = tmp_path / f"b{suffix}"
    VideoFile(source).rewrite(result, EachFrame())
    with av.open(str(source)) as before, av.open(str(result)) as after:
        assert after.streams.video[0].codec_context.field_order == before.streams.video[0].codec_context.field_order > 1
        kept = {key.lower(): set(value.split(";")) for key, value in after.metadata.items()}  # FFmpeg joins repeats.
        assert all(kept[key] == {value} for key, value in tags.items())
        assert suffix == ".mkv" or after.streams.video[0].metadata["creation_time"] == tags["creation_time"]
        assert next(after.decode(video=0)).interlaced_frame


def test_a_tag_that_is_not_utf8_keeps_its_bytes(tmp_path):
    source = write_planes(tmp_path / "a.mp4", (99, 128, 128), tags={"title": "cafX road"})
    source.write_bytes(source.read_bytes().replace(b"cafX", b"caf\xe9"))
    VideoFile(source).rewrite(tmp_path / "b.mp4", EachFrame())
    assert b"caf\xe9 road" in (tmp_path / "b.mp4").read_bytes()


@pytest.mark.parametrize("codec", ["pcm_mulaw", "adpcm_ms", "adpcm_ima_wav", "pcm_u8"])
def test_sound_that_cannot_be_copied_is_converted(codec, tmp_path):
    source = write_plain_video(tmp_path / "a.avi", "mpeg4", sound=codec)
    VideoFile(source).rewrite(tmp_path / "b.mkv", EachFrame())
    with av.open(str(tmp_path / "b.mkv")) as result:
        samples = np.hstack([frame.to_ndarray() for frame in result.decode(audio=0)])
    assert len(decode(tmp_path / "b.mkv")) == 30 and samples.size >= 9600 and samples.std() > 0.2


def test_joined_segments_play_one_after_the_other(tmp_path):
    segment = write_plain_video(tmp_path / "one.ts", "libx264", sound="aac").read_bytes()
    (tmp_path / "a.ts").write_bytes(2 * segment)
    VideoFile(tmp_path / "a.ts").rewrite(tmp_path / "b.mkv", EachFrame())
    assert np.diff([frame.time for frame in decode(tmp_path / "b.mkv")]) == pytest.approx([0.04] * 59)
    assert len(sound(tmp_path / "b.mkv")) == len(sound(tmp_path / "a.ts"))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_full_disk_keeps_the_frames_and_the_other_files_go_on(suffix, red_halver, tmp_path):
    (tmp_path / "in").mkdir()
    write_plain_video(tmp_path / "in" / f"a{suffix}", "libx264", frames=900, image=lambda index: noise(seed=index))
    write_video(tmp_path / "in" / "b.mp4")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))

    result = command("runtime.restore", red_halver(), tmp_path / "in", "--out", tmp_path / "out", preexec_fn=small_disk)
    message = refusal(result)
    assert "1 restored" in message
    assert (
        100
        < len(VideoFile(tmp_path / "out" / f"a.partial{suffix}"))
        == int(re.search(r"after (\d+)", message)[1])
        < 900
    )
