import os
import re

import av
import numpy as np
import pytest

from runtime import FrameError
from runtime.media.sources import open_frames
from runtime.media.video import VideoFile
from tests.helpers import command, red_halved, refusal, succeeds
from tests.videos import TIMES, picture, write_video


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
        tmp_path / "b.mp4", lambda x: seen.append(x) or x
    )
    np.testing.assert_allclose(seen[0].astype(int), np.rot90(picture(0, 63, 47), rotation // 90), atol=12)
    first = decode(tmp_path / "b.mp4")[0]
    assert (first.rotation - rotation) % 360 == 0 and (first.width, first.height) == (63, 47)
    assert first.to_ndarray(format="rgb24")[4, 4].min() > 240


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_video_that_is_cut_short_keeps_what_was_restored(suffix, tmp_path):
    source = write_video(tmp_path / f"a{suffix}")
    with av.open(str(source)) as container:
        os.truncate(source, [packet.pos for packet in container.demux(video=0)][30] + 10)
    with pytest.raises(FrameError, match=r"stopped after \d+ frames, at [\d.]+ s.*cut short") as error:
        VideoFile(source).rewrite(tmp_path / f"b{suffix}", lambda frame: frame)
    assert 20 < len(VideoFile(tmp_path / f"b{suffix}")) == int(re.search(r"after (\d+)", str(error.value))[1]) <= 31


def test_a_file_that_is_no_video_writes_nothing(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(FrameError, match=r"a\.mp4 cannot be read"):
        VideoFile(tmp_path / "a.mp4").rewrite(tmp_path / "b.mp4", lambda frame: frame)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".avi", "mpeg4"), (".avi", "libx264"), (".ts", "libx264"), (".webm", "libvpx")]
)
def test_other_containers(suffix, codec, tmp_path):
    with av.open(str(source := tmp_path / f"a{suffix}"), "w") as output:
        stream = output.add_stream(codec, 25, width=64, height=48)
        for index in range(30):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture(index))))
        output.mux(stream.encode())
    VideoFile(source).rewrite(tmp_path / "b.mkv", lambda frame: frame)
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
    with av.open(str(source := tmp_path / f"a{suffix}"), "w") as output:
        stream = output.add_stream(codec, 25, width=64, height=48, gop_size=7)
        for index in range(60):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture(index))))
        output.mux(stream.encode())
    video, in_order = open_frames(source), [frame.to_ndarray(format="rgb24") for frame in decode(source)]
    assert len(video) == 60
    for indices in (*([i] for i in range(60)), [3, 4, 30, 31, 59], range(60)):
        assert np.array_equal([item.frame for item in video.read(indices)], [in_order[i] for i in indices])
