from dataclasses import replace
from types import SimpleNamespace

import pytest

from export.candidates.ladder import Leeway, Rung, more_careful, next_rung
from runtime.bundle.choices import COARSE, EXACT, LEAN, THOROUGH

ANY = Leeway(shuffling_ties=True, whole_rows=True, more_samples=True, exact_sorts=True, more_fp32=True)
ON_TIES, ELSEWHERE = SimpleNamespace(is_on_ties=True), SimpleNamespace(is_on_ties=False)
SHARES = ["suspect", 0.1, 0.25, 0.5]


def ladder(refusal, leeway, first=LEAN):
    rungs = []
    rung = Rung(first)
    while rung is not None:
        rungs.append(rung)
        rung = next_rung(rung, refusal, leeway)
    return rungs


@pytest.mark.parametrize(
    ("leeway", "lowerings", "shares"),
    [
        (ANY, [LEAN, THOROUGH, EXACT], SHARES),
        (replace(ANY, exact_sorts=False), [LEAN, THOROUGH], SHARES),
        (replace(ANY, more_fp32=False), [LEAN, THOROUGH, EXACT], []),
    ],
)
def test_each_step_is_more_careful_within_what_was_asked(leeway, lowerings, shares):
    with_more_fp32 = [Rung(lowerings[-1], share) for share in shares]
    assert ladder(ELSEWHERE, leeway) == [*map(Rung, lowerings), *with_more_fp32]


def test_the_coarse_lowering_is_left_only_if_it_was_not_asked_for():
    assert ladder(ELSEWHERE, ANY, COARSE) == [Rung(COARSE), *ladder(ELSEWHERE, ANY)]
    asked = ladder(ELSEWHERE, replace(ANY, whole_rows=False, exact_sorts=False), COARSE)
    assert asked[1] == Rung(THOROUGH.but(coarse=True)) and all(rung.lowering.coarse for rung in asked)
    assert more_careful(asked[-1].lowering, ANY) == THOROUGH.but(shuffles_ties=True)


def test_ties_are_shuffled_only_after_that_very_graph_failed_on_ties():
    rungs = ladder(ON_TIES, ANY)
    assert rungs[::2] == ladder(ELSEWHERE, ANY) == ladder(ON_TIES, replace(ANY, shuffling_ties=False))
    assert rungs[1::2] == [replace(rung, lowering=rung.lowering.but(shuffles_ties=True)) for rung in rungs[::2]]


def test_a_shuffle_that_did_not_mend_the_failure_is_dropped():
    assert next_rung(Rung(LEAN.but(shuffles_ties=True)), ELSEWHERE, ANY) == Rung(THOROUGH)


@pytest.mark.parametrize(
    ("passed", "exact_sorts", "samples"),
    [(LEAN, False, "thorough"), (THOROUGH, True, None), (THOROUGH, False, "thorough"), (EXACT, True, None)],
)
def test_the_careful_fallback_samples_more_within_what_was_asked(passed, exact_sorts, samples):
    assert more_careful(passed, replace(ANY, exact_sorts=exact_sorts)).samples == samples
