"""Smoothing, carrying and masks, through the real node."""

import numpy as np
import pytest

from runtime import Restorer, VideoRestorer
from runtime.bundle.manifest import Video
from tests.helpers import build_module, run_main
from tests.recordings import image, read_recording, write_recording
from tests.scenes import bonnet, pumping, pumping_dehazer, street, write_mask

FRONT, REAR = "/front/image_raw", "/rear"
OK, WARN = 0, 1


@pytest.fixture
def play(in_ros, tmp_path):
    """Shows (topic, stamp, frame) in turn. Returns the statuses, the images and the diagnostics."""

    def run(bundle, shown, *parameters):
        topics, seconds, frames = zip(*shown, strict=True)
        np.savez(tmp_path / "clip.npz", topics=topics, seconds=seconds, frames=frames)
        found = in_ros("play", bundle, tmp_path / "clip.npz", *parameters)
        return found["said"], np.load(found["results"]), found["diagnostics"]

    return run


@pytest.fixture(scope="module")
def smoothing_bundle(tmp_path_factory):
    """Its own default is to smooth, as the starter's is."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("export.video.adding.Video", lambda **fields: Video(**{**fields, "smooth": 1.0}))
        return build_module(pumping_dehazer(), tmp_path_factory.mktemp("smoothing") / "bundle").path


def test_each_camera_gets_what_a_video_of_it_alone_gets(play, pumping_bundle, tmp_path):
    shown = []
    for number in range(8):
        seconds = 1_700_000_000 + number / 32 + (number >= 5)  # A second is missing.
        rear = pumping(street(number)) if number else street(number)
        shown += [(FRONT, seconds, street(number)), (REAR, seconds, rear)]
    mask = write_mask(tmp_path / "mask.png", bonnet())
    said, results, diagnostics = play(pumping_bundle, shown, "smooth:=1", "every:=3", f'masks:=["", "{mask}"]')
    with Restorer(pumping_bundle, "cpu") as restorer:
        videos = {FRONT: VideoRestorer(restorer, 1, 3), REAR: VideoRestorer(restorer, 1, 3, mask)}
        expected = [videos[topic](frame, seconds).frame for topic, seconds, frame in shown]
    np.testing.assert_array_equal(results, expected)
    assert "".join(each["status"][0] for each in said[::2]) == "rccrcrcc"
    assert {each["level"] for each in said} == {OK}
    front = diagnostics[f"/fairweather: {FRONT}"]
    assert (front["restored"], front["carried"], float(front["oldest_field"])) == ("3", "5", pytest.approx(2 / 32))


@pytest.mark.parametrize(("parameters", "is_smoothed"), [((), True), (("smooth:=0",), False)])
def test_smoothing_is_the_bundles_unless_it_is_set(parameters, is_smoothed, play, smoothing_bundle):
    shown = [(FRONT, 5, street()), (FRONT, 5.03, pumping(street()))]
    _, (first, second), _ = play(smoothing_bundle, shown, *parameters)
    # The network darkens by 30 levels, and users are promised no jump of more than 3.
    assert (first.mean() - second.mean() <= 3) == is_smoothed


@pytest.mark.parametrize("carry", [True, False])
def test_late_frames_are_carried_unless_that_is_off(carry, in_ros, red_halver):
    first, *later = in_ros("stalled_network", red_halver(), *([] if carry else ["carry:=false"]))
    outcomes = {(seen["status"], seen["level"], *map(tuple, seen["colours"])) for seen in later}
    # On a busy machine, carrying can itself miss the deadline.
    assert outcomes - {("late", WARN, (120, 10, 20))} == ({("carried", OK, (60, 10, 20))} if carry else set())
    assert first["status"] == "restored"


def test_a_recorded_status_is_the_nodes_and_ros_reads_it(play, in_ros, pumping_bundle, tmp_path):
    source = write_recording(tmp_path / "drive", "mcap", lambda _: {FRONT: image(street())}, frames=1)
    run_main("runtime.restore", pumping_bundle, source, "--backend", "cpu", "--out", tmp_path / "out")
    ((_, data, _),) = read_recording(tmp_path / "out" / "drive")[f"{FRONT}_restored/status"]
    (live,), _, _ = play(pumping_bundle, [(FRONT, 100, street())])
    assert "change" in live and in_ros("decode_status", bytes(data).hex()) == {"stamp": 100, "frame_id": "lens", **live}
