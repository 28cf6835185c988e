import numpy as np
import pytest

import weather
from runtime import BundleError, FrameError, NonFiniteError, Restorer, VideoRestorer
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.parity import psnr
from runtime.frames import Size
from tests.helpers import SMALL, build_module, shared
from tests.scenes import bonnet, level_added, pumping, speck_remover, street, write_mask


@pytest.fixture
def restorer(pumping_bundle):
    with Restorer(pumping_bundle, "cpu") as restorer:
        yield restorer


def play(video, frames, rate=30):
    return [video(frame, number / rate) for number, frame in enumerate(frames)]


def statuses(results):
    return "".join(result.status[0] for result in results)


def test_a_users_own_model_is_neither_smoothed_nor_carried_by_default(restorer):
    frames = [street(0), pumping(street(1)), street(2)]
    for frame, result in zip(frames, play(VideoRestorer(restorer), frames), strict=True):
        np.testing.assert_array_equal(result.frame, restorer(frame))


@pytest.mark.parametrize("every", [1, 6])
def test_smoothing_spreads_a_jump_over_its_time_and_keeps_the_contrast(restorer, every):
    frames = [street()] * 6 + [pumping(street())] * 60
    results = play(VideoRestorer(restorer, smooth=1, every=every), frames)
    added = [level_added(frame, result.frame) for frame, result in zip(frames, results, strict=True)]
    darkened = level_added(restorer(street()), results[36].frame)
    assert darkened == pytest.approx(-30 * (1 - 1 / np.e), abs=1), "one time constant after the switch"
    assert np.abs(np.diff(added)).max() <= 3, "what users are promised"
    assert all(result.frame.std() > 1.25 * frame.std() for frame, result in zip(frames, results, strict=True))


def test_smoothing_goes_by_the_stamps_and_not_by_the_count_of_frames(restorer):
    ends = []
    for rate in (10, 60):
        frames = [street()] + [pumping(street())] * (1 + rate // 2)
        ends.append(level_added(street(), play(VideoRestorer(restorer, smooth=1), frames, rate)[-1].frame))
    assert ends[0] == pytest.approx(ends[1], abs=0.5)


def test_smoothing_goes_on_under_stamps_that_stand_still(restorer):
    video = VideoRestorer(restorer, smooth=0.2)
    results = [video(frame, 5.0) for frame in [street()] + [pumping(street())] * 60]
    assert psnr(results[-1].frame, restorer(pumping(street()))) > 45


def test_carried_frames_are_close_to_the_networks_own(restorer):
    frames = [street(number) for number in range(13)]
    results = play(VideoRestorer(restorer, every=6), frames)
    assert statuses(results) == "rcccccrcccccr"
    for frame, result in zip(frames, results, strict=True):
        assert psnr(result.frame, restorer(frame)) >= 35 > psnr(frame, restorer(frame))
        assert (result.change is None) == (result.status == "carried")


BREAKS = {
    "a cut": lambda: (street(seed=1), 3 / 30),
    "a tunnel": lambda: (street(3) // 4, 3 / 30),
    "a third of a stop more": lambda: (np.clip(street(3) * 1.12, 0, 255).astype(np.uint8), 3 / 30),
    "a gap": lambda: (street(3), 0.5),
    "a rewind": lambda: (street(3), -0.5),
}


@pytest.mark.parametrize("kind", BREAKS)
def test_a_break_drops_the_field_at_once(restorer, kind):
    video = VideoRestorer(restorer, smooth=5, every=6)
    assert statuses(play(video, [pumping(street(number)) for number in range(3)])) == "rcc"
    frame, seconds = BREAKS[kind]()
    result = video(frame, seconds)
    assert result.status == "restored"
    np.testing.assert_array_equal(result.frame, restorer(frame))


def test_light_that_fades_too_slowly_for_a_cut_is_followed(restorer):
    frames = [pumping(street())] + [(street() * 0.96**number).astype(np.uint8) for number in range(1, 25)]
    results = play(VideoRestorer(restorer, smooth=100, every=30), frames)
    assert "cccccc" not in statuses(results) and "c" in statuses(results)
    assert psnr(results[-1].frame, restorer(frames[-1])) > 35


def test_no_field_is_carried_for_more_than_a_second(restorer):
    assert statuses(play(VideoRestorer(restorer, every=100), [street()] * 11, rate=4)) == "rccccrccccr"


def contrasts_of_new_objects(video, scene, place):
    """Of a dark pedestrian and of a lamp that the network never saw, in the raw frame and in the carried one."""
    top, left = place
    figure, lamp = np.s_[top : top + 8, left : left + 3], np.s_[top : top + 2, left + 10 : left + 12]
    beside = np.s_[top : top + 8, left + 5 : left + 8]
    frame = scene.copy()
    frame[figure], frame[lamp] = 0.7 * scene[figure], 255
    carried = play(video, [scene, frame])[1]
    assert carried.status == "carried"
    return [
        np.array([picture[beside].mean() - picture[figure].mean(), picture[lamp].mean() - picture[beside].mean()])
        for picture in (frame, carried.frame)
    ]


def test_a_network_that_wipes_out_specks_gives_no_field_that_wipes_out_a_pedestrian(tmp_path, monkeypatch):
    snowy_sky = np.full_like(street(), 150)
    snowy_sky[np.random.default_rng(0).random(snowy_sky.shape[:2]) < 0.03] = 250
    with Restorer(build_module(speck_remover(), tmp_path / "bundle").path, "cpu") as restorer:
        with pytest.raises(BundleError, match=r"explains only \d+% .* must see every frame"):
            VideoRestorer(restorer, every=2)
        monkeypatch.setattr("runtime.video.options.TOO_LITTLE", 0)  # As under overload, where it is carried anyway.
        raw, carried = contrasts_of_new_objects(VideoRestorer(restorer, every=2), snowy_sky, (20, 20))
    assert (carried >= 0.9 * raw).all()


@pytest.mark.parametrize("model", ["starter", "dehazeformer-t"])
def test_a_pedestrian_and_a_lamp_that_appear_in_fog_keep_their_contrast(model, tmp_path):
    size = Size(160, 96)
    checkpoint = model if model == "starter" else shared(f"checkpoints/{model}.pth")
    bundle = build_module(checkpoint, tmp_path / "bundle", sizes=(size,), gate_frames=1)
    assert bundle.manifest.video.smooth == (model == "starter")
    fog = weather.ordinary_scenes(*size)[0].frame
    with Restorer(bundle.path, "cpu") as restorer:
        assert psnr(restorer(fog), fog) < 30, "it must dehaze this frame"
        for place in [(top, left) for top in range(4, 88, 16) for left in range(4, 148, 24)]:
            raw, carried = contrasts_of_new_objects(VideoRestorer(restorer, every=2), fog, place)
            assert (carried >= 0.9 * raw)[raw > 10].all(), place


@pytest.mark.parametrize("options", [{}, {"smooth": 1, "every": 2}])
def test_what_a_mask_hides_comes_back_untouched_and_has_no_effect(restorer, tmp_path, options):
    hidden = bonnet()
    hidden[0, 0] = True
    mask, results = write_mask(tmp_path / "mask.png", hidden), []
    for level in (0, 255):  # 255 would throw the network's switch.
        frames = [np.where(hidden[..., None], level, street(number)).astype(np.uint8) for number in range(3)]
        results.append(
            np.array([result.frame for result in play(VideoRestorer(restorer, mask=mask, **options), frames)])
        )
        assert (results[-1][:, hidden] == level).all()
    np.testing.assert_array_equal(results[0][:, ~hidden], results[1][:, ~hidden])
    np.testing.assert_array_equal(results[0][0, ~hidden], restorer(street())[~hidden])


def test_a_mask_of_another_size_is_named(restorer, tmp_path):
    video = VideoRestorer(restorer, mask=write_mask(tmp_path / "mask.png", bonnet(Size(32, 24))))
    with pytest.raises(FrameError, match=f"the frame is {SMALL}, but its mask .* is 32x24"):
        video(street(), 0)


def test_a_frame_that_fails_holds_up_none_after_it(restorer, monkeypatch):
    video, run = VideoRestorer(restorer, every=3), OnnxRunner.run
    with monkeypatch.context() as patch, pytest.raises(NonFiniteError):
        patch.setattr(OnnxRunner, "run", lambda *arguments: (run(*arguments)[0], False))
        video(street(), 0)
    assert statuses(play(video, [street()] * 2)) == "rc"


@pytest.mark.parametrize("options", [{"smooth": -1}, {"smooth": float("nan")}, {"every": 0}, {"every": 1.5}])
def test_bad_options_are_refused(restorer, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        VideoRestorer(restorer, **options)
