import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.live.scheduler import Job, Scheduler

PERIOD = 1 / 30


def frames(phases, work, seconds=12, periods=None, jitter=0.0):
    """Each frame's arrival, its camera, and the backend's time that it needs: work(camera, arrival)."""
    rng = np.random.default_rng(0)
    arrivals = sorted(
        (time + rng.uniform(0, 0.0005), camera)
        for camera, (phase, period) in enumerate(zip(phases, periods or [PERIOD] * len(phases), strict=True))
        for time in np.arange(phase, seconds, period)
    )
    return [(time, camera, work(camera, time) * (1 + rng.uniform(-jitter, jitter))) for time, camera in arrivals]


def simulate(arrivals, deadline, carries, in_flight=1):
    """The arrivals that end in time, and for each camera the arrival and the end of all that are run.

    Frames that run together share the backend.
    """
    scheduler = Scheduler({str(camera) for _, camera, _ in arrivals}, deadline, queue_size=2)
    coming, arrival_of, left, now = arrivals[::-1], {}, {}, 0.0
    in_time, runs = [], defaultdict(list)
    while True:
        for job in scheduler.waiting:
            if now >= scheduler.last_start(job, now) and not (carries and scheduler.is_worth_running_late(job)):
                scheduler.withdraw(job, now)
        while len(left) < in_flight and (job := scheduler.start(now)):
            left[job] = arrival_of[job][2]
        slowness = len(left) or 1
        events = [now + slowness * min(left.values(), default=math.inf), coming[-1][0] if coming else math.inf]
        then = min(*events, scheduler.ask_again if scheduler.ask_again > now else math.inf)
        if math.isinf(then):
            return in_time, runs
        for job in list(left):
            left[job] -= (then - now) / slowness
            if left[job] < 1e-9:
                del left[job]
                scheduler.finish(job, then)
                runs[job.camera].append((arrival_of[job][0], then))
                in_time += [arrival_of[job]] * bool(then < job.due)
        now = then
        if coming and coming[-1][0] <= now:
            _, camera, _ = arrival = coming.pop()
            job = Job(str(camera), kind=camera, due=now + deadline)
            arrival_of[job] = arrival
            scheduler.submit(job, now)


OVERLOADS = {
    "cameras": st.integers(1, 6),
    "spread": st.sampled_from([0, 0.001, 0.01, PERIOD]),
    "load": st.floats(1.02, 8),
    "jitter": st.sampled_from([0, 0.05]),
    "in_flight": st.integers(1, 2),
}


@given(**OVERLOADS, slack=st.floats(0.3, 3))
def test_under_overload_each_cameras_field_is_renewed_once_a_round(cameras, spread, load, slack, jitter, in_flight):
    seconds = load * PERIOD / cameras
    arrivals = frames(spread * np.arange(cameras) / cameras, lambda *_: seconds, seconds=5, jitter=jitter)
    _, runs = simulate(arrivals, slack * seconds, carries=True, in_flight=in_flight)
    # A field is oldest just before the next one comes. It waited for its turn, was run, and served for a round.
    # A turn may wait for its camera's next frame, where that can be restored in time and the last one cannot.
    turn = seconds * (1 + jitter) + (max(0, PERIOD - (slack - 1 - jitter) * seconds) if slack > 0.95 else 0)
    longest = max(PERIOD, slack * seconds) + (cameras + 2 * in_flight - 1) * turn + 0.001
    assert len(runs) == cameras
    for arrivals_and_ends in runs.values():
        arrived, ended = np.array(arrivals_and_ends).T
        assert (ended[1:] - arrived[:-1]).max() <= longest


@given(**OVERLOADS, slack=st.floats(1.15, 6))
def test_with_nothing_carried_the_cameras_share_what_ends_in_time(cameras, spread, load, slack, jitter, in_flight):
    seconds = load * PERIOD / cameras
    duration = max(8, 60 * load * PERIOD)
    arrivals = frames(spread * np.arange(cameras) / cameras, lambda *_: seconds, duration, jitter=jitter)
    in_time, _ = simulate(arrivals, slack * seconds, carries=False, in_flight=in_flight)
    counts = Counter(camera for _, camera, _ in in_time)
    # At the worst, each turn waits for its camera's next frame. No camera may get less than that gives it.
    assert min(counts[camera] for camera in range(cameras)) >= duration / (cameras * (seconds + PERIOD)) - 1


@given(
    cameras=st.integers(1, 6),
    load=st.floats(0.1, 0.9),
    spread=st.sampled_from([0, PERIOD]),
    in_flight=st.integers(1, 2),
    carries=st.booleans(),
)
def test_within_its_capacity_it_restores_every_frame(cameras, load, spread, in_flight, carries):
    phases = spread * np.arange(cameras) / cameras
    arrivals = frames(phases, lambda *_: load * PERIOD / cameras, seconds=2, jitter=0.05)
    assert len(simulate(arrivals, 0.05, carries, in_flight)[0]) == len(arrivals)


def test_two_frames_that_come_together_are_both_restored_if_there_is_time():
    arrivals = (
        frames([0], lambda *_: 0.01, 2) + frames([0.001], lambda *_: 0.01, 2) + frames([0.002], lambda *_: 0.01, 2)
    )
    assert len(simulate(sorted(arrivals), 0.05, carries=True)[0]) == len(arrivals)


@pytest.mark.parametrize("in_flight", [1, 2])
def test_a_backend_a_little_slower_than_the_camera_restores_at_least_every_other_frame(in_flight):
    arrivals = frames([0], lambda *_: 0.0405, jitter=0.11)
    assert len(simulate(arrivals, 0.05, True, in_flight)[0]) >= len(arrivals) / 2 - 2


@pytest.mark.parametrize("carries", [False, True])
def test_a_light_camera_keeps_all_its_frames_beside_a_greedy_one(carries):
    arrivals = frames([0, 0.001], lambda camera, _: (0.02, 0.004)[camera], periods=[1 / 120, PERIOD])
    in_time, runs = simulate(arrivals, 0.05, carries)
    assert sum(camera for _, camera, _ in in_time) == 360
    assert len(runs["0"]) >= (12 - 360 * 0.004) / 0.02 - 1, "the greedy one has all the rest"


def test_a_size_that_can_never_be_in_time_takes_less_than_its_half_from_the_others():
    arrivals = frames([0, 0.001], lambda camera, _: (0.2, 0.01)[camera])
    assert len(simulate(arrivals, 0.05, carries=False)[0]) > 360 / 2


@pytest.mark.parametrize("carries", [False, True])
@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize(("slow", "until"), [(0.06, 4), (0.3, 4), (0.6, 0.01)])
def test_two_seconds_after_a_slow_spell_every_frame_is_restored(carries, in_flight, slow, until):
    arrivals = frames([0, 0.001], lambda _, time: slow if time < until else 0.01, seconds=8)
    in_time, _ = simulate(arrivals, 0.05, carries, in_flight)
    last_slow_end = until + 2 * slow
    assert {arrival for arrival in arrivals if arrival[0] > last_slow_end + 2} <= set(in_time)
