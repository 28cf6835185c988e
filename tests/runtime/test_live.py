import threading

import numpy as np
import pytest

from runtime import BackendError, FrameError
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.formats import Formats
from runtime.live import LivePipeline
from runtime.restorer import Restorer
from tests.helpers import noise, red_halved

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
    with LivePipeline(restorer, deadline=1.0) as live:
        stall = Stall(monkeypatch)
        live.submit(noise())
        late = live.get()
        stall.released.set()
        live.submit(noise())
        assert (late.status, live.get().status, live.statistics().late) == ("late", "restored", 1)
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
