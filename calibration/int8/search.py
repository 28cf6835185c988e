"""The search for the most INT8 that a budget allows.

It chooses the ranges with every layer in INT8, and ranks the units by the error that each adds for its arithmetic.
Then it bisects for how many of them fit the budget. A unit is one layer, or one block of a large network.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from tqdm import tqdm

from calibration.int8.equalisation import choose_divisors
from calibration.int8.findings import Findings, Sensitivity, Trial
from calibration.int8.statistics import METHODS, Method, Statistics, input_range
from calibration.int8.trials import Outcome, Trials
from calibration.layers import share_of_arithmetic, weight_layers
from calibration.plan import Layer, Plan

logger = logging.getLogger("fairweather.calibration")

#: The share of the budget that the search may spend. The rest is a margin for the gate's other frames.
_ALLOWANCE = 0.9
#: If the gate refuses a plan: how much of its INT8 arithmetic the next ones keep.
_RETREATS = (0.9, 0.75, 0.55, 0.3)
#: A network with more layers is measured block by block.
_MOST_UNITS = 100
_SMALLEST_RANGE, _LARGEST_RANGE = 1e-4, 6e4
#: Ranges that clip are taken only if they lose this many times less: on new frames they clip more than on these.
_COST_OF_CLIPPING = 4
#: Every range is widened by this factor, for frames that calibration did not see.
_HEADROOM = 1.25
#: Where rounding hardly matters, a range is widened by up to this factor more.
_MORE_HEADROOM = 3
#: That widening may raise a unit's error to this share of the error that the budget allows.
_ERROR_FOR_HEADROOM = 0.02


def _short(values: NDArray[np.float32]) -> list[float]:
    """Rounded to four digits, so that a plan is easy to read."""
    return [float(f"{value:.4g}") for value in values]


@dataclass(frozen=True)
class _WholePlan:
    """One way to put every layer in INT8, and how it did."""

    name: str
    method: Method
    plan: Plan
    outcome: Outcome

    def cost(self) -> tuple[float, float]:
        """Lower is better. Ranges that clip have a handicap, and lose a tie."""
        handicap = 1 if self.method == "min-max" else _COST_OF_CLIPPING
        return handicap * float(np.mean(self.outcome.frame_losses)), handicap


class Search:
    def __init__(self, model: ir.Model, statistics: Mapping[str, Statistics], trials: Trials, half_plan: Plan) -> None:
        """`model` is the graph to deploy, whose arithmetic is counted; `trials` may run a smaller one."""
        self.model, self.statistics, self.trials, self.half_plan = model, statistics, trials, half_plan
        self.layers = {name: layer for name, layer in weight_layers(model).items() if name in half_plan.named("fp16")}
        self.allowed = _ALLOWANCE * trials.budget.max_loss
        self.groups = _group(list(self.layers))
        self.methods: list[Trial] = []
        best = self._best_whole_plan()
        self.method, self.whole = best.name, best.plan
        self.units = self._rank_units(best.outcome)
        self.whole = self._widened({unit.name: self._headroom(unit.error) for unit in self.units})
        #: The result of each plan that was tried, by its number of units in INT8.
        self.outcomes: dict[int, Outcome] = {}

    def plans(self) -> Iterator[Plan]:
        """The plan with the most INT8 within the budget, then ever more careful ones."""
        shares = np.cumsum([unit.share for unit in self.units])
        first = count = self._most_units(below=len(self.units) + 1)
        for kept in (*_RETREATS, 0):
            if not count:
                return
            yield self._plan(count)
            within_share = int((shares <= kept * shares[first - 1]).sum())
            count = self._most_units(below=min(count, within_share + 1))

    def least_loss(self) -> float:
        return min(outcome.loss for outcome in self.outcomes.values())

    def findings(self, chosen: Plan, boundaries: int) -> Findings:
        curve = []
        for count in sorted(self.outcomes):
            curve.append(self._trial(f"{count} of {len(self.units)}", self._plan(count), self.outcomes[count]))
        units = [unit.model_copy(update={"in_int8": unit.layers[0] in chosen.named("int8")}) for unit in self.units]
        return Findings(methods=self.methods, method=self.method, sensitivity=units, curve=curve, boundaries=boundaries)

    def _best_whole_plan(self) -> _WholePlan:
        """The best way to put every layer in INT8. Corrections can cost kernels, so plain ranges are tried first."""
        tried = [self._try_whole(method, method, self._whole_plan(method, {})) for method in METHODS]
        best = min(tried, key=_WholePlan.cost)
        if best.outcome.loss > self.allowed:
            chosen = {name: choose_divisors(layer, self.statistics[name]) for name, layer in self.layers.items()}
            divisors = {name: values for name, values in chosen.items() if values is not None}
            for method in METHODS:
                tried.append(self._try_whole(f"{method}, equalised", method, self._whole_plan(method, divisors)))
            best = min(tried, key=_WholePlan.cost)
        if best.outcome.loss > self.allowed:
            means = {name: _short(self.statistics[name].mean) for name in self.layers}
            corrected = best.plan.model_copy(update={"input_means": means})
            tried.append(self._try_whole(f"{best.name}, bias corrected", best.method, corrected))
        return min(tried, key=_WholePlan.cost)

    def _try_whole(self, name: str, method: Method, plan: Plan) -> _WholePlan:
        outcome = self.trials.outcome(plan)
        self.methods.append(self._trial(name, plan, outcome))
        logger.info(f"  All in INT8, {name}: {outcome.loss:.2f} dB lost, {outcome.psnr:.1f} dB from PyTorch")
        return _WholePlan(name, method, plan, outcome)

    def _whole_plan(self, method: Method, divisors: Mapping[str, NDArray[np.float32]]) -> Plan:
        ranges = [input_range(self.statistics[name], method, divisors.get(name)) for name in self.layers]
        reaches = _short(np.maximum(ranges, _SMALLEST_RANGE))
        layers = {name: Layer(precision="int8", range=reach) for name, reach in zip(self.layers, reaches, strict=True)}
        equalisation = {name: _short(values) for name, values in divisors.items()}
        return Plan(layers={**self.half_plan.layers, **layers}, equalisation=equalisation)

    def _rank_units(self, whole: Outcome) -> list[Sensitivity]:
        """Measures each unit alone in INT8, and orders them from the least error for their arithmetic to the most."""
        # To save time, only on the frame of each kind that INT8 hurts most. Later frames replace earlier ones here.
        worst_of_kind = {}
        for index in np.argsort(whole.frame_losses).tolist():
            probe = self.trials.probes[index]
            worst_of_kind[probe.hard, probe.extreme] = index
        frames = list(worst_of_kind.values())
        units = []
        for name, layers in tqdm(self.groups.items(), desc="Sensitivity", unit="layer"):
            share = share_of_arithmetic(self.model, layers)
            units.append(Sensitivity(name=name, layers=layers, share=share, error=self._error(name, frames)))
        return sorted(units, key=lambda unit: unit.error / unit.share)

    def _error(self, unit: str, frames: Sequence[int]) -> float:
        """The mean square error that this unit alone adds in INT8.

        On a flat map every value rounds alike, so a small error can be luck. It is checked at the widened range too.
        """
        error = self.trials.added_error(self.whole.with_int8(self.groups[unit]), frames)
        headroom = self._headroom(error)
        if headroom == _HEADROOM:
            return error
        widened = self._widened({unit: headroom}).with_int8(self.groups[unit])
        return max(error, self.trials.added_error(widened, frames) / headroom**2)

    def _headroom(self, error: float) -> float:
        """The factor that widens the ranges of a unit with this error. New frames can double a deep layer's peak."""
        affordable = self.trials.budget.allowed_error * min(_ERROR_FOR_HEADROOM, 1 / len(self.groups))
        return _HEADROOM * float(np.sqrt(affordable / max(error, 1e-12)).clip(1, _MORE_HEADROOM))

    def _widened(self, headrooms: Mapping[str, float]) -> Plan:
        layers = dict(self.whole.layers)
        for unit, headroom in headrooms.items():
            names = self.groups[unit]
            reaches = np.minimum(headroom * np.array([layers[name].range for name in names]), _LARGEST_RANGE)
            for name, reach in zip(names, _short(reaches), strict=True):
                layers[name] = Layer(precision="int8", range=reach)
        return self.whole.model_copy(update={"layers": layers})

    def _most_units(self, below: int) -> int:
        """The largest number of units, under `below`, that the budget allows in INT8. It is found by bisection."""
        passes, fails = 0, below
        count = fails - 1
        while fails - passes > 1:
            if count not in self.outcomes:
                plan = self._plan(count)
                self.outcomes[count] = self.trials.outcome(plan)
                share = share_of_arithmetic(self.model, plan.named("int8"))
                logger.info(f"  {share:.0%} in INT8: {self.outcomes[count].loss:.2f} dB lost")
            if self.outcomes[count].loss <= self.allowed:
                passes = count
            else:
                fails = count
            count = (passes + fails) // 2
        return passes

    def _plan(self, count: int) -> Plan:
        return self.whole.with_int8({name for unit in self.units[:count] for name in unit.layers})

    def _trial(self, name: str, plan: Plan, outcome: Outcome) -> Trial:
        share = share_of_arithmetic(self.model, plan.named("int8"))
        return Trial(name=name, share=share, loss=outcome.loss, psnr=outcome.psnr)


def _group(names: Sequence[str]) -> dict[str, list[str]]:
    """Each layer alone; or, where they are too many, the layers under each numbered module together."""
    if len(names) <= _MOST_UNITS:
        return {name: [name] for name in names}
    groups = defaultdict(list)
    for name in names:
        block = re.match(r"[^/.]+(\.\d+)*", name)
        groups[block[0] if block else name].append(name)
    return groups
