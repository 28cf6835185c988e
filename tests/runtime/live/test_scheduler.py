import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.live.scheduler import Job, Scheduler

PERIOD = 1 / 30


def frames(phases, work, seconds=12, periods=None, jitter=0.0):
    """Each frame's job, with the backend's time that it needs: work(camera, arrival)."""
    rng = np.random.default_rng(0)
    arrivals = sorted(
        (time + rng.uniform(0, 0.0005), camera)
        for camera, (phase, period) in enumerate(zip(phases, periods or [PERIOD] * len(phases), strict=True))
        for time in np.arange(phase, seconds, period)
    )
    return {Job(str(c), work(c, 0), t): work(c, t) * (1 + rng.uniform(-jitter, jitter)) for t, c in arrivals}


def simulate(needs, deadline, in_flight=1, is_shared=True):
    """The frames that end in time. Those that run together share the backend, or else each has all of it."""
    cameras = {job.camera for job in needs}
    scheduler, coming, left, done, now = Scheduler(cameras, deadline, in_flight), list(needs)[::-1], {}, [], 0.0
    while True:
        for camera in cameras:
            for job in list(waiting := scheduler.waiting(camera)):
                if now >= scheduler.last_start(job) or len(waiting) > 2:
                    scheduler.withdraw(job)
        while job := scheduler.start(now):
            assert job.submitted <= now < job.due and len(left) < in_flight
            left[job] = needs[job]
        slowness = len(left) if is_shared and left else 1
        end = now + slowness * min(left.values(), default=math.inf)
        then = min(end, coming[-1].submitted if coming else math.inf, scheduler.ask_again)
        if math.isinf(then):
            return done
        for job in list(left):
            left[job] -= (then - now) / slowness
            if left[job] < 1e-9:
                del left[job]
                scheduler.finish(job, then)
                done += [job] * bool(then < job.due)
        now = then
        if coming and coming[-1].submitted <= now:
            scheduler.submit(coming.pop())


def most_possible(needs, deadline):
    """With every arrival and every time known in advance, one frame at a time."""
    earliest_end = np.array([0.0, *[math.inf] * len(needs)])  # By the number of frames done.
    for job, seconds in needs.items():
        ends = np.maximum(earliest_end[:-1], job.submitted) + seconds
        earliest_end[1:] = np.minimum(earliest_end[1:], np.where(ends < job.submitted + deadline, ends, math.inf))
    return int(np.isfinite(earliest_end).sum()) - 1


def test_a_backend_a_little_slower_than_the_camera_restores_most_frames():
    needs = frames([0], lambda *_: 0.0405, seconds=3, jitter=0.11)
    assert len(simulate(needs, 0.05)) >= 0.8 * most_possible(needs, 0.05) > 45


@given(
    cameras=st.integers(1, 6),
    spread=st.sampled_from([0, 0.001, 0.01, PERIOD]),
    load=st.floats(1.02, 8),
    slack=st.floats(1.15, 6),
    jitter=st.sampled_from([0, 0.05]),
    in_flight=st.integers(1, 2),
)
def test_under_overload_it_restores_most_of_what_can_be_and_shares_it(cameras, spread, load, slack, jitter, in_flight):
    seconds, phases = load * PERIOD / cameras, spread * np.arange(cameras) / cameras
    needs = frames(phases, lambda *_: seconds, seconds=max(8, 60 * load * PERIOD), jitter=jitter)
    done = simulate(needs, slack * seconds, in_flight)
    counts = Counter(job.camera for job in done)
    assert min(counts[str(camera)] for camera in range(cameras)) >= 0.75 * len(done) / cameras
    # With no time for two frames in a row, the most are restored by serving only cameras whose frames come apart.
    least = 0.5 if cameras > 1 and slack < 2 else 0.8
    assert len(done) >= least * most_possible(needs, slack * seconds)


@given(
    cameras=st.integers(1, 6),
    load=st.floats(0.1, 0.9),
    spread=st.sampled_from([0, PERIOD]),
    in_flight=st.integers(1, 2),
)
def test_within_its_capacity_it_restores_every_frame(cameras, load, spread, in_flight):
    needs = frames(spread * np.arange(cameras) / cameras, lambda *_: load * PERIOD / cameras, seconds=2, jitter=0.05)
    assert len(simulate(needs, 0.05, in_flight)) == len(needs)


def test_a_backend_that_can_run_two_at_once_does():
    needs = frames([0], lambda *_: 0.045, jitter=0.05)
    assert len(simulate(needs, 0.05, in_flight=2, is_shared=False)) == len(needs)


def test_a_light_camera_keeps_its_frames_beside_a_greedy_one():
    needs = frames([0, 0.001], lambda camera, _: (0.02, 0.004)[camera], periods=[1 / 120, PERIOD])
    counts = Counter(job.camera for job in simulate(needs, 0.05))
    assert counts["1"] == 360 and counts["0"] * 0.02 > 0.8 * 12


def test_a_size_that_can_never_be_in_time_leaves_the_backend_to_the_others():
    needs = frames([0, 0.001], lambda camera, _: (0.2, 0.01)[camera])
    assert len(simulate(needs, 0.05)) > 0.9 * 360


@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize("slow", [0.06, 0.3])
def test_it_recovers_from_a_slow_spell(in_flight, slow):
    needs = frames([0, 0.001], lambda _, time: slow if 1 < time < 5 else 0.01, seconds=7)
    assert {job for job in needs if job.submitted > 5.7} <= set(simulate(needs, 0.05, in_flight))
