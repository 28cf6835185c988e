import os
import signal
import threading
from contextlib import nullcontext

import numpy as np
import pytest

from runtime import BackendError, BundleError, FairweatherError, FrameError, ParityError
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.formats import Formats
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.restorer import Restorer
from tests.helpers import SMALL, Function, build_module, noise, red_halved

RUN = OnnxRunner.run


@pytest.fixture
def restorer(red_halver):
    with Restorer(red_halver(), "cpu") as restorer:
        yield restorer


class Stall:
    """Holds the first frame inside the backend until it is released."""

    def __init__(self, monkeypatch):
        self.entered, self.released = threading.Event(), threading.Event()

        def run(*arguments):
            if not self.entered.is_set():
                self.entered.set()
                assert self.released.wait(30)
            return RUN(*arguments)

        monkeypatch.setattr(OnnxRunner, "run", run)


def test_order_and_timestamps_are_kept_when_a_later_frame_ends_first(restorer, monkeypatch):
    with LivePipeline(restorer, queue_size=8, in_flight=2) as live:
        stall, buffer = Stall(monkeypatch), noise()
        for index in range(6):
            buffer[:] = noise(seed=index)  # A camera reuses its buffer.
            live.submit(buffer, timestamp=index / 30)
            assert stall.entered.wait(30)
        assert live.get(timeout=0.05) is None
        stall.released.set()
        live.finish()
        results = list(live)
    assert [(result.index, result.timestamp, result.status) for result in results] == [
        (i, i / 30, "restored") for i in range(6)
    ]
    assert all(np.array_equal(result.frame, red_halved(noise(seed=result.index))) for result in results)


def test_overload_drops_the_oldest_waiting_frames_and_counts_them(restorer, monkeypatch):
    with LivePipeline(restorer, queue_size=2) as live:
        stall = Stall(monkeypatch)
        for _ in range(10):
            live.submit(noise())
            assert stall.entered.wait(30)
        during = live.statistics()
        stall.released.set()
    assert (during.submitted, during.dropped, during.pending, during.p50) == (10, 7, 3, None)
    assert [result.index for result in live] == [0, 8, 9]
    after = live.statistics()
    assert (after.restored, after.pending) == (3, 0) and 0 < after.p50 <= after.p99


def test_results_that_nobody_reads_do_not_pile_up(restorer):
    with LivePipeline(restorer, queue_size=2) as live:
        for _ in range(300):
            live.submit(noise())
            assert live.statistics().pending <= 6
    kept = [result.index for result in live]
    assert kept[-1] == 299 and live.statistics().dropped == 300 - len(kept)


def test_a_missed_deadline_gives_the_raw_frame_while_the_backend_still_hangs(restorer, monkeypatch):
    with LivePipeline(restorer, deadline=1.0, in_flight=2) as live:
        stall = Stall(monkeypatch)
        live.submit(noise())
        late = live.get()
        live.submit(noise())
        assert (late.status, live.get().status, live.statistics().late) == ("late", "restored", 1)
        stall.released.set()
    assert late.change is None and live.statistics().p99 > 0.9
    np.testing.assert_array_equal(late.frame, noise())


def raise_error(*_):
    raise BackendError("the GPU fell off the bus")


@pytest.mark.parametrize(("fault", "status"), [(raise_error, "error"), (lambda *a: (RUN(*a)[0], False), "non-finite")])
@pytest.mark.parametrize("formats", [Formats(), Formats("nv12", "tensor"), Formats("rgb", "bgr")])
def test_a_fault_gives_the_raw_frame_in_the_output_format(fault, status, formats, red_halver, monkeypatch):
    picture = np.full_like(noise(), (200, 100, 50))
    with Restorer(red_halver(formats=formats), "cpu") as restorer, LivePipeline(restorer) as live:
        results = []
        for run in (fault, RUN):
            monkeypatch.setattr(OnnxRunner, "run", run)
            live.submit(formats.rgb_to_input(picture))
            results.append(live.get())
    raw, restored = results
    assert (raw.status, restored.status) == (status, "restored") and raw.detail
    assert (raw.frame.shape, raw.frame.dtype) == (restored.frame.shape, restored.frame.dtype)
    np.testing.assert_allclose(formats.output_to_rgb(raw.frame).astype(int), picture, atol=1)
    np.testing.assert_allclose(formats.output_to_rgb(restored.frame), red_halved(picture), atol=1)


def test_a_frame_of_the_wrong_shape_is_refused_at_once(restorer):
    with LivePipeline(restorer) as live, pytest.raises(FrameError):
        live.submit(noise()[1:])


def test_on_a_gpu_two_streams_overlap(gpu, red_halver, tmp_path):
    both_inside = threading.Barrier(2, timeout=30)
    with Restorer(gpu.with_engine(red_halver(), tmp_path)) as restorer, LivePipeline(restorer) as live:
        gpu.tamper = lambda *outputs: (both_inside.wait(), outputs)[1]
        live.submit(noise())
        live.submit(noise())
        assert [live.get().status, live.get().status] == ["restored", "restored"]


def one(live, frame, **options):
    live.submit(frame, **options)
    return live.get(30)


def test_cameras_of_two_sizes_keep_their_own_order_and_counts(red_halver, monkeypatch):
    sizes = {"front": SMALL, "rear": Size(32, 16)}
    with Restorer(red_halver(sizes=tuple(sizes.values())), "cpu") as restorer:
        with LivePipeline(restorer, queue_size=8, in_flight=2, cameras=list(sizes)) as live:
            stall = Stall(monkeypatch)
            live.submit(noise(), camera="front")
            assert stall.entered.wait(30)
            for index in range(3):
                live.submit(noise(sizes["rear"], index), camera="rear")
                result = live.get()  # The other camera's frame does not hold it up.
                assert (result.camera, result.index) == ("rear", index)
                np.testing.assert_array_equal(result.frame, red_halved(noise(sizes["rear"], index)))
            live.submit(noise(sizes["rear"]), camera="rear")
            assert live.get(0.05, camera="front") is None
            stall.released.set()
            assert live.get(camera="front").frame.shape == noise().shape
            for name in (None, "side"):
                with pytest.raises(FairweatherError, match="one of 'front', 'rear'"):
                    live.submit(noise(), camera=name)
        assert [(x.restored, x.pending) for x in map(live.statistics, ("front", "rear", None))] == [
            (1, 0),
            (3, 1),
            (4, 1),
        ]


@pytest.mark.parametrize("options", [{"cameras": "front"}, {"cameras": ["a", "a"]}, {"cameras": []}, {"deadline": 0}])
def test_bad_options_are_refused(restorer, options):
    with pytest.raises(ValueError, match="must"):
        LivePipeline(restorer, **options)


def test_it_takes_a_camera_and_leaves_it_open(restorer):
    camera = restorer.camera()
    with LivePipeline(camera) as live:
        np.testing.assert_array_equal(one(live, noise()).frame, camera(noise()))
    assert camera(noise()).shape == noise().shape
    with pytest.raises(ValueError, match="pass the restorer itself"):
        LivePipeline(camera, in_flight=2)


def changing_by(levels):
    """Halving its red changes it by so much."""
    return np.full_like(noise(), (6 * levels, 50, 50))


def test_a_change_beyond_the_limit_gives_the_raw_frame(restorer):
    with LivePipeline(restorer, most_change=20) as live:
        within, beyond = (one(live, changing_by(levels)) for levels in (20, 21))
    assert [(x.status, x.change) for x in (within, beyond)] == [("restored", 20), ("over-limit", 21)]
    assert np.array_equal(beyond.frame, changing_by(21)) and live.statistics().over_limit == 1


def test_clear_frames_pass_unrestored_and_weather_near_the_threshold_does_not_flicker(restorer):
    with LivePipeline(restorer, clear_below=3, probe_every=1e-9) as live:
        levels = [2, 4] * 8 + [2] * 10 + [4, 2] * 4 + [7] + [2, 4] * 4
        results = [one(live, changing_by(x)) for x in levels]
    assert [x.status for x in results] == ["restored"] * 25 + ["clear"] * 9 + ["restored"] * 9
    assert np.array_equal(results[26].frame, changing_by(4))


def test_between_probes_the_backend_rests(restorer, monkeypatch):
    with LivePipeline(restorer, cameras=["a", "b"], clear_below=3, probe_every=1000) as live:
        for _ in range(10):
            one(live, changing_by(0), camera="a")
        monkeypatch.setattr(OnnxRunner, "run", raise_error)
        assert [one(live, changing_by(0), camera=name).status for name in "aab"] == ["clear", "clear", "error"]


@pytest.fixture(scope="module")
def negative(tmp_path_factory):
    return build_module(Function(lambda x: 1 - x), tmp_path_factory.mktemp("negative") / "bundle").path


def test_a_swap_loses_no_frame(restorer, negative):
    with LivePipeline(restorer, in_flight=2) as live:
        results = [one(live, noise())]
        swapping = threading.Thread(target=live.swap, args=(negative,))
        swapping.start()
        while swapping.is_alive():
            results.append(one(live, noise()))
        results.append(one(live, noise()))
    assert [(x.index, x.status) for x in results] == [(index, "restored") for index in range(len(results))]
    is_new = [np.array_equal(x.frame, 255 - noise()) for x in results]
    assert is_new == sorted(is_new) and is_new[-1] and not is_new[0]


def test_the_old_bundle_stays_if_the_new_one_fails(restorer, negative, red_halver, monkeypatch, tmp_path):
    others = {
        tmp_path: "is not a bundle",
        red_halver(formats=Formats("rgb", "bgr")): "start another pipeline",
        red_halver(sizes=(Size(32, 16),)): "lacks the size 64x48",
    }
    with LivePipeline(restorer) as live:
        one(live, noise())
        for bundle, message in others.items():
            with pytest.raises(BundleError, match=message):
                live.swap(bundle)
        with monkeypatch.context() as patch, pytest.raises(ParityError):
            patch.setattr(OnnxRunner, "run", lambda *a: (RUN(*a)[0][::-1], True))
            live.swap(negative)
        np.testing.assert_array_equal(one(live, noise()).frame, red_halved(noise()))


@pytest.mark.parametrize("interrupted", [False, True])
def test_closing_returns_while_the_backend_hangs(red_halver, monkeypatch, interrupted):
    monkeypatch.setattr("runtime.camera.GRACE", 0.05)
    with (
        pytest.raises(KeyboardInterrupt) if interrupted else nullcontext(),
        Restorer(red_halver(), "cpu") as restorer,
        LivePipeline(restorer) as live,
    ):
        stall = Stall(monkeypatch)
        for _ in range(2):
            live.submit(noise())
            assert stall.entered.wait(30)
        if interrupted:
            raise KeyboardInterrupt
    results = list(live)
    stall.released.set()
    assert [x.status for x in results] == ["error"] * 2 and "hung" in results[0].detail
    np.testing.assert_array_equal(results[0].frame, noise())


def test_a_child_forked_during_a_call_gets_an_error(restorer, monkeypatch):
    camera = restorer.camera()
    with LivePipeline(camera) as live:
        stall = Stall(monkeypatch)
        live.submit(noise())
        assert stall.entered.wait(30)
        child = os.fork()
        if child == 0:
            signal.alarm(20)
            refusals = 0
            for call in (restorer, camera, live.submit, lambda _: live.get(), lambda _: restorer.camera()):
                try:
                    call(noise())
                except FairweatherError as error:
                    refusals += "fork" in str(error)
            live.close()
            restorer.close()
            os._exit(refusals)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
        stall.released.set()
        assert live.get().status == "restored"


def test_a_swap_serves_though_the_old_backend_hangs(restorer, negative, monkeypatch):
    monkeypatch.setattr("runtime.camera.GRACE", 0.05)
    with LivePipeline(restorer) as live:
        stall = Stall(monkeypatch)
        live.submit(noise())
        assert stall.entered.wait(30)
        live.swap(negative)
        hung, served = live.get(30), one(live, noise())
        stall.released.set()
    assert hung.status == "error" and "hung" in hung.detail
    np.testing.assert_array_equal(served.frame, 255 - noise())


def test_a_queue_size_may_be_a_frame_rate_times_a_deadline(restorer):
    with LivePipeline(restorer, queue_size=30 * 0.1) as live:
        assert one(live, noise()).status == "restored"
    with pytest.raises(ValueError, match="queue_size must be a whole number"):
        LivePipeline(restorer, queue_size=2.5)
