import numpy as np
import pytest

from runtime import BundleError, FrameError, LivePipeline, Restorer, VideoRestorer
from runtime.backends.field_runner import FieldRunner
from runtime.backends.onnx_backend import OnnxRunner, OnnxStep
from runtime.bundle.parity import psnr
from runtime.frames import Size
from tests.runtime.live.test_pipeline import Stall, one, raise_error
from tests.scenes import bonnet, pumping, street, write_mask


@pytest.fixture
def restorer(pumping_bundle):
    with Restorer(pumping_bundle, "cpu") as restorer:
        yield restorer


def test_while_the_network_hangs_frames_are_carried_until_the_field_is_old(restorer, monkeypatch):
    expected = restorer(street(1))
    with LivePipeline(restorer, deadline=0.4) as live:
        assert one(live, street(), seconds=0).status == "restored"
        stall = Stall(monkeypatch)
        results = [one(live, street(1), seconds=step / 4) for step in range(1, 6)]
        stall.released.set()
    assert [result.status for result in results] == ["carried"] * 4 + ["late"]
    assert psnr(results[0].frame, expected) >= 35 and results[0].change is None
    np.testing.assert_array_equal(results[-1].frame, street(1))
    assert (live.statistics().carried, live.statistics().oldest_field) == (4, 1.0)


@pytest.mark.parametrize(
    ("options", "later"),
    [
        ({"carry": False}, {"frame": street(1)}),
        ({}, {"frame": street(seed=1)}),
        ({}, {"frame": street(1), "seconds": 0.6}),
        ({}, {"frame": street(1), "camera": "rear"}),
    ],
    ids=["always raw", "a cut", "a gap", "another camera"],
)
def test_a_late_frame_is_raw_where_no_field_may_serve(restorer, monkeypatch, options, later):
    with LivePipeline(restorer, deadline=0.4, cameras=["front", "rear"], **options) as live:
        one(live, street(), camera="front", seconds=0)
        stall = Stall(monkeypatch)
        result = one(live, **{"camera": "front", "seconds": 0.03, **later})
        stall.released.set()
    assert result.status == "late"
    np.testing.assert_array_equal(result.frame, later["frame"])


@pytest.mark.parametrize("unit", [1 / 30, 33_333_333])
def test_a_gap_in_numeric_timestamps_of_any_unit_drops_the_field(restorer, unit, monkeypatch):
    monkeypatch.setattr("runtime.video.scenes.LONGEST_STEP", 1000)  # A busy machine must make no gaps of its own.
    monkeypatch.setattr("runtime.video.scenes.OLDEST_FIELD", 1000)
    with LivePipeline(restorer, every=20) as live:
        results = [one(live, street(), timestamp=unit * number) for number in (0, 1, 2, 4, 50, 51)]
    assert "".join(result.status[0] for result in results) == "rcccrc"


def test_a_frame_too_late_to_be_restored_still_renews_the_field(restorer, monkeypatch):
    with LivePipeline(restorer, deadline=0.4) as live:
        stall = Stall(monkeypatch)
        assert one(live, street(), seconds=0).status == "late"
        stall.released.set()
        second_stall = Stall(monkeypatch)
        result = one(live, street(), seconds=0.1)
        second_stall.released.set()
    assert result.status == "carried"


def test_a_field_over_the_limit_is_never_carried(restorer, monkeypatch):
    with LivePipeline(restorer, deadline=0.4, most_change=20) as live:
        results = [one(live, frame, seconds=0) for frame in (street(), pumping(street()))]
        stall = Stall(monkeypatch)
        results.append(one(live, street(), seconds=0))
        stall.released.set()
    assert [result.status for result in results] == ["restored", "over-limit", "late"]


@pytest.mark.parametrize("deadline", [None, 30])
def test_live_frames_get_what_a_video_gets(restorer, tmp_path, deadline):
    mask = write_mask(tmp_path / "mask.png", bonnet())
    videos = {"front": VideoRestorer(restorer, 1, 3, mask), "rear": VideoRestorer(restorer, 1, 3)}
    with LivePipeline(restorer, deadline, cameras=list(videos), smooth=1, every=3, masks={"front": mask}) as live:
        for number in range(8):
            for name, frame in (("front", street(number)), ("rear", street(number, seed=1))):
                frame = pumping(frame) if number > 1 and name == "rear" else frame
                result, expected = one(live, frame, camera=name, seconds=number / 30), videos[name](frame, number / 30)
                assert (result.status, result.change) == (expected.status, expected.change)
                np.testing.assert_array_equal(result.frame, expected.frame)


def test_a_frame_between_turns_waits_for_the_field_that_is_on_its_way(restorer, monkeypatch):
    with LivePipeline(restorer, every=3) as live:
        stall = Stall(monkeypatch)
        for number in range(3):
            live.submit(street(number), seconds=number / 30)
        assert live.get(0.05) is None
        stall.released.set()
    assert [result.status for result in live] == ["restored", "carried", "carried"]


@pytest.mark.parametrize(("failing", "statuses"), [(OnnxRunner, ["error", "late"]), (OnnxStep, ["restored", "late"])])
def test_a_frame_between_turns_is_raw_if_no_field_comes_or_carrying_fails(restorer, monkeypatch, failing, statuses):
    with LivePipeline(restorer, every=3) as live:
        if failing is OnnxRunner:
            monkeypatch.setattr(failing, "run", raise_error)
        first = one(live, street(), seconds=0)
        monkeypatch.setattr(failing, "run", raise_error)
        second = one(live, street(), seconds=0.03)
    assert [first.status, second.status] == statuses
    np.testing.assert_array_equal(second.frame, street())


def test_masks_that_fit_no_camera_are_refused(restorer, red_halver, tmp_path):
    mask = write_mask(tmp_path / "mask.png", bonnet(Size(32, 16)))
    with pytest.raises(ValueError, match="masks must map"):
        LivePipeline(restorer, masks={"side": mask})
    with pytest.raises(BundleError, match="is 32x16, but the bundle has 64x48"):
        LivePipeline(restorer, masks={"camera": mask})
    with Restorer(red_halver(sizes=(Size(64, 48), Size(32, 16))), "cpu") as two_sizes:
        live = LivePipeline(two_sizes, masks={"camera": mask})
        with live, pytest.raises(FrameError, match="the frame is 64x48, but its mask"):
            live.submit(street())


def test_carried_frames_behind_a_slow_one_are_not_taken_for_unread(restorer, monkeypatch):
    with LivePipeline(restorer, deadline=60) as live:
        one(live, street(), seconds=0)
        stall = Stall(monkeypatch)
        for number in range(1, 21):
            live.submit(street(), seconds=number / 30)
            assert stall.entered.wait(30)
        stall.released.set()
    assert [result.status for result in live] == ["restored"] + ["carried"] * 17 + ["restored"] * 2


def test_frames_that_wait_for_a_hung_networks_field_do_not_pile_up(restorer, monkeypatch):
    with LivePipeline(restorer, every=4) as live:
        stall = Stall(monkeypatch)
        for number in range(200):
            live.submit(street(), seconds=number / 30)
        pending = live.statistics().pending
        stall.released.set()
    assert pending <= 4 * 4, "four frames for the one that runs, the two that wait, and the one that is coming"


def test_a_cpu_too_slow_to_carry_in_time_says_so_and_does_not_try(restorer, monkeypatch, caplog):
    monkeypatch.setattr(FieldRunner, "seconds", lambda *_: 10)
    with LivePipeline(restorer, deadline=30) as live:
        monkeypatch.setattr(OnnxStep, "run", raise_error)
        assert one(live, street()).status == "restored"
    assert "Late frames of 64x48 will be raw" in caplog.text
