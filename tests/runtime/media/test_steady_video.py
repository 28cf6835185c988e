"""--smooth, --every and --mask, through the restore command."""

import av
import numpy as np
import pytest

from runtime import FrameError, Restorer, VideoRestorer
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.formats import Formats
from runtime.bundle.parity import psnr
from runtime.frames import Size
from runtime.media.images import read_image, write_image
from runtime.media.pictures import PictureRestorer
from tests.helpers import SMALL, run_main
from tests.scenes import bonnet, level_added, street, write_mask
from tests.videos import add_track, encode

RUN = OnnxRunner.run


def pumping(frame):
    """With a corner that is still bright after encoding."""
    frame = frame.copy()
    frame[:2, :2] = 255
    return frame


def write_tracks(path, *tracks):
    with av.open(str(path), "w") as file:
        streams = [add_track(file, Size.of(frames[0]), "yuv444p") for frames in tracks]
        for stream, frames in zip(streams, tracks, strict=True):
            file.mux(encode(stream, frames))
    return path


def frames_of(path, track=0):
    with av.open(str(path)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=track)]


@pytest.fixture
def restore(pumping_bundle, tmp_path):
    def run(source, *options, bundle=pumping_bundle):
        return run_main("runtime.restore", bundle, source, "--out", tmp_path / "out", *options)

    return run


def test_threads_give_what_one_call_after_another_gives(restore, pumping_bundle, tmp_path, monkeypatch):
    frames = [street(number, seed=number // 25) for number in range(40)]
    source = write_tracks(
        tmp_path / "a.mp4", [pumping(frame) if 7 < n < 20 else frame for n, frame in enumerate(frames)]
    )
    given, restore_picture = {}, PictureRestorer.restore

    def noting(self, turn, mask, pixels, pixel_format):
        given[pixels.tobytes(), turn._seconds] = result = restore_picture(self, turn, mask, pixels, pixel_format)
        return result

    monkeypatch.setattr(PictureRestorer, "restore", noting)
    restore(source, "--smooth", 0.5, "--every", 4)
    in_order = sorted(given.items(), key=lambda item: item[0][1])
    assert len(in_order) == 40
    with Restorer(pumping_bundle, "cpu") as restorer:
        video = VideoRestorer(restorer, smooth=0.5, every=4)
        for (pixels, seconds), result in in_order:
            frame = np.frombuffer(pixels, np.uint8).reshape(result.shape)
            np.testing.assert_array_equal(result, video(frame, seconds).frame)


def test_the_network_sees_one_frame_in_so_many_and_each_only_once(restore, tmp_path, monkeypatch):
    source, seen = write_tracks(tmp_path / "a.mp4", [street(number) for number in range(30)]), []
    monkeypatch.setattr(OnnxRunner, "run", lambda *arguments: seen.append(arguments[1]) or RUN(*arguments))
    restore(source, "--every", 6)
    from_the_video = [frame for frame in seen if any(psnr(frame, own) > 45 for own in frames_of(source))]
    assert len(from_the_video) == 5


def test_no_field_passes_between_tracks_or_files(restore, tmp_path):
    (tmp_path / "in").mkdir()
    plain, darkened = [street()] * 8, [pumping(street())] * 8
    write_tracks(tmp_path / "in" / "a.mp4", darkened, plain)
    write_tracks(tmp_path / "in" / "b.mp4", darkened)
    restore(tmp_path / "in", "--smooth", 10, "--every", 4)
    steady = 0.3 * street().mean() - 0.15 * 255
    for name, track, added in (("a.mp4", 0, steady - 30), ("a.mp4", 1, steady), ("b.mp4", 0, steady - 30)):
        for result in frames_of(tmp_path / "out" / name, track):
            assert level_added(street(), result) == pytest.approx(added, abs=2)


def test_other_options_make_a_video_anew_and_leave_photos_done(restore, tmp_path):
    (tmp_path / "in").mkdir()
    write_tracks(tmp_path / "in" / "a.mp4", [street()] * 3)
    write_image(tmp_path / "in" / "b.png", street())
    restore(tmp_path / "in")
    assert "2 already done" in restore(tmp_path / "in", "--smooth", 0, "--every", 1)
    assert "1 restored, 1 already done" in restore(tmp_path / "in", "--every", 2, "--overwrite")
    mask = write_mask(tmp_path / "mask.png", bonnet())
    assert "2 restored" in restore(tmp_path / "in", "--every", 2, "--overwrite", "--mask", mask)


@pytest.mark.parametrize(
    ("size", "fit", "formats"),
    [
        (SMALL, [], Formats()),
        (Size(100, 70), ["--fit", "resize"], Formats()),
        (Size(50, 40), ["--fit", "pad"], Formats("nv12")),
    ],
)
def test_a_photos_masked_part_is_untouched_whatever_the_bundle_takes(restore, red_halver, tmp_path, size, fit, formats):
    photo, hidden = street(size=size), bonnet(size)
    write_image(tmp_path / "a.png", photo)
    mask = write_mask(tmp_path / "mask.png", hidden)
    restore(tmp_path / "a.png", "--mask", mask, *fit, bundle=red_halver(formats=formats))
    result = read_image(tmp_path / "out" / "a.png")
    np.testing.assert_array_equal(result[hidden], photo[hidden])
    assert np.median(result[~hidden][:, 0] / photo[~hidden][:, 0]) == pytest.approx(0.5, abs=0.02)


def test_masks_that_cannot_apply_are_named(restore, tmp_path):
    source = write_tracks(tmp_path / "a.mp4", [street()] * 3)
    mask, small = write_mask(tmp_path / "m.png", bonnet()), write_mask(tmp_path / "s.png", bonnet(Size(32, 24)))
    for options, message in {
        (small,): "the frame is 64x48, but its mask .* is 32x24",
        (f"/front={mask}",): "names /front, but the topics to restore are: none",
        (mask, "--mask", mask): "two masks",
        (tmp_path / "absent.png",): "cannot be read",
    }.items():
        with pytest.raises(FrameError, match=message):
            restore(source, "--mask", *options)
    assert not list((tmp_path / "out").glob("*.mp4"))
