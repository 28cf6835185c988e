import numpy as np
import pytest

from detection import Box, Matches, ap50_change, paired_change, verdict

CAR, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def test_errors_omissions_confidence_and_ap():
    truth = [[Box("car", CAR), Box("car", FAR)], [Box("car", CAR, difficult=True)]]
    twice, unsure, other = Box("car", CAR, 0.8), Box("car", FAR, 0.3), Box("kite", FAR, 0.99)
    found = Matches(truth, [[Box("car", CAR, 0.9), twice, unsure, other], [Box("car", CAR, 0.95)]], 0.5).figures()
    assert [found[key] for key in ("objects", "false", "missed", "errors_and_omissions")] == [2, 1, 1, 2]
    assert found["average_confidence"] == 0.9 and found["ap50"] == pytest.approx((51 + 50 * 2 / 3) / 101, abs=1e-3)
    assert Matches(truth, [[], []], 0.5).figures()["missed"] == 2
    assert Matches([[]], [[twice]]).ap50() == 0


def test_a_resamples_ap_is_cocos_on_those_frames():
    rng = np.random.default_rng(0)

    def boxes(count):
        places = [(x, 0, x + 10, 10) for x in rng.uniform(0, 5, count)]
        return [Box(str(rng.choice(["car", "bus"])), x, rng.random(), rng.random() < 0.1) for x in places]

    truth, found = [boxes(n % 4) for n in range(20)], [boxes(n % 7) for n in range(20)]
    drawn = rng.integers(20, size=20)
    expected = Matches([truth[i] for i in drawn], [found[i] for i in drawn]).figures()["ap50"]
    assert 0.1 < expected == pytest.approx(Matches(truth, found).ap50(np.bincount(drawn, minlength=20)), abs=5e-4)


@pytest.mark.parametrize(("gained", "word"), [(1, "cannot tell"), (10, "helps"), (-10, "harms"), (0, "cannot tell")])
def test_the_interval_tells_a_real_gain_from_one_lucky_frame(gained, word):
    truth = [[Box("car", CAR)]] * 40
    change = ap50_change(*(Matches(truth, truth[:n] + [[]] * (40 - n)) for n in (20, 20 + gained)))
    assert change.word == word and word in verdict("it", change).lower()
    assert change.low <= change.value <= change.high and change.value == pytest.approx(2.5 * gained, abs=1)
    assert ("would tell" in verdict("it", change)) == (gained == 1)


def mean_change(gains, groups=None):
    return paired_change(lambda weights: np.average(gains, weights=weights), len(gains), groups)


def test_the_frames_needed_are_those_of_the_textbook():
    gains = np.tile([-1, 1], 50) + 0.1
    assert mean_change(gains).frames_needed == pytest.approx((2.8 / 0.1) ** 2, rel=0.25)


def test_near_copies_and_a_handful_of_frames_prove_nothing():
    gains = np.repeat(np.tile([-1, 1], 10) + 0.2, 50)
    assert mean_change(gains).word == "helps"
    assert mean_change(gains, [index // 50 for index in range(1000)]).word == "cannot tell"
    assert mean_change([1, 1, 1]).word == "cannot tell"
    assert verdict("it", mean_change([5, -4, 1])).endswith("It takes at least 10 such frames to tell.")
