"""--smooth, --every and --mask on a recording of two cameras."""

import numpy as np
import pytest

from runtime import FrameError, Restorer, VideoRestorer
from tests.helpers import run_main
from tests.recordings import FFMPEG, image, read_recording, statuses_of, write_recording
from tests.runtime.media.test_video_topics import RESTORED, packets_of, recording
from tests.scenes import bonnet, level_added, pumping, street, write_mask

FRONT, REAR = "/front", "/rear"
#: In nanoseconds. It is exact in binary, so that every way of reckoning the stamps agrees.
PERIOD = 10**9 // 32


def steady(index):
    return 1_700_000_000 * 10**9 + index * PERIOD


def with_a_gap(index):
    return steady(index) + 10**9 * (index >= 4)


def frames_at(index):
    """Both see the same street, so no cut would stop a field that passed between them. The rear's result darkens."""
    return {FRONT: street(index), REAR: pumping(street(index)) if index else street(index)}


def cameras(index):
    return {topic: image(frame) for topic, frame in frames_at(index).items()}


@pytest.fixture
def restore(pumping_bundle, tmp_path):
    def run(source, *more):
        chosen = "--topic", FRONT, "--topic", REAR
        run_main("runtime.restore", pumping_bundle, source, *more, *chosen, "--backend", "cpu", "--out", out)
        return read_recording(out / source.name)

    out = tmp_path / "out"
    return run


def results_of(after, topic):
    return [x.data.reshape(x.height, x.width, 3) for _, _, x in after[f"{topic}_restored"]]


def initials_of(after, topic):
    return "".join(said["status"][0] for said in statuses_of(after, f"{topic}_restored"))


@pytest.mark.parametrize(("kind", "smooth", "every"), [("mcap", 1, 1), ("db3", 0, 3), ("bag", 1, 3)])
def test_each_camera_gets_what_a_video_of_it_alone_gets(kind, smooth, every, restore, pumping_bundle, tmp_path):
    source = write_recording(tmp_path / "drive", kind, cameras, frames=20, stamps=steady)
    after = restore(source, "--smooth", smooth, "--every", every)
    with Restorer(pumping_bundle, "cpu") as restorer:
        for topic in (FRONT, REAR):
            video = VideoRestorer(restorer, smooth, every)
            expected = [video(frames_at(index)[topic], index / 32) for index in range(20)]
            np.testing.assert_array_equal(results_of(after, topic), [result.frame for result in expected])
            said = [(x["status"], x["level"], x.get("change", "None")) for x in statuses_of(after, f"{topic}_restored")]
            assert said == [(result.status, 0, str(result.change)) for result in expected]


@pytest.mark.parametrize(
    ("stamps", "period", "initials"),
    [
        (steady, 10**9, "rcccccrc"),
        (with_a_gap, PERIOD, "rcccrccc"),
        (lambda _: 0, PERIOD, "rcccccrc"),
        (lambda _: 0, 10**9, "rrrrrrrr"),
    ],
    ids=["the stamps count", "a gap in them", "no stamps", "no stamps, and gaps in the log"],
)
def test_a_gap_restores_at_once(stamps, period, initials, restore, tmp_path):
    after = restore(write_recording(tmp_path / "drive", "mcap", cameras, stamps=stamps, period=period), "--every", 6)
    assert initials_of(after, FRONT) == initials_of(after, REAR) == initials


def test_a_gap_ends_the_smoothing(restore, tmp_path):
    after = restore(write_recording(tmp_path / "drive", "mcap", cameras, stamps=with_a_gap), "--smooth", 5)
    added = [level_added(frames_at(index)[REAR], result) for index, result in enumerate(results_of(after, REAR))]
    # The network darkens by 30 levels from the second frame on, and users are promised no jump of more than 3.
    assert added[0] - added[3] <= 3 and added[0] - added[4] == pytest.approx(30, abs=3)


def test_no_field_passes_to_the_next_file(restore, tmp_path):
    first = write_recording(tmp_path / "a", "bag", cameras, frames=2, stamps=steady)
    second = write_recording(tmp_path / "b", "bag", cameras, frames=2, stamps=lambda index: steady(index + 2))
    assert initials_of(restore(first, second, "--every", 6), FRONT) == "rc"
    assert initials_of(read_recording(tmp_path / "out" / second.name), FRONT) == "rc"


@pytest.mark.parametrize("names", [[""], [REAR], ["", REAR], [FRONT, "rear"]], ids=str)
def test_each_camera_has_its_own_mask(names, restore, tmp_path):
    hidden, options = dict.fromkeys((FRONT, REAR), np.zeros_like(bonnet())), []
    for number, (name, mask) in enumerate(zip(names, (bonnet(), bonnet()[::-1]), strict=False)):
        path = write_mask(tmp_path / f"{number}.png", mask)
        options += ["--mask", f"{name}={path}" if name else path]
        hidden |= {topic: mask for topic in hidden if topic.endswith(name)}
    grey = np.full_like(street(), 200)  # The network changes every pixel of it.
    source = write_recording(tmp_path / "drive", "mcap", lambda _: dict.fromkeys(hidden, image(grey)), 3, stamps=steady)
    after = restore(source, *options, "--every", 3)
    for topic, mask in hidden.items():
        assert initials_of(after, topic) == "rcc"
        np.testing.assert_array_equal([(result == grey).all(axis=2) for result in results_of(after, topic)], [mask] * 3)


def test_a_frame_that_cannot_be_decoded_holds_up_no_other(restore, tmp_path):
    def one_bad_frame(index):
        return cameras(index) | ({FRONT: image(street(), "32FC1")} if index == 3 else {})

    with pytest.raises(FrameError, match="1 frames could not be restored"):
        restore(write_recording(tmp_path / "drive", "bag", one_bad_frame, stamps=steady), "--every", 3, "--smooth", 1)
    after = read_recording(tmp_path / "out" / "drive.partial.bag")
    statuses = [said["status"] for said in statuses_of(after, f"{FRONT}_restored")]
    assert statuses[2:6] == ["carried", "refused", "restored", "carried"] and initials_of(after, REAR) == "rccrccrc"


def test_a_video_topic_is_carried_in_the_order_of_its_pictures(pumping_bundle, tmp_path):
    packets = packets_of("libx264", b_frames=2, frames=[street(index) for index in range(20)])
    source = recording(tmp_path / "drive", "mcap", FFMPEG, "h264", packets, stamps=lambda x: steady(packets[x].pts))
    run_main("runtime.restore", pumping_bundle, source, "--every", 4, "--backend", "cpu", "--out", tmp_path / "out")
    after = read_recording(tmp_path / "out" / "drive")
    assert [said["status"][0] for said in statuses_of(after, RESTORED)] == list("rccc" * 5)
    stamps = [x.header.stamp.sec * 10**9 + x.header.stamp.nanosec for _, _, x in after[f"{RESTORED}/status"]]
    assert stamps == list(map(steady, range(20)))
