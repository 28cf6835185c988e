"""The search for the most INT8 that a budget allows."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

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
#: It is widened by up to this factor more, as far as its layer's error stays within this share of what is allowed.
_MORE_HEADROOM, _ERROR_FOR_HEADROOM = 3, 0.02


def _short(values: NDArray[np.float32]) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _handicap(method: Method) -> float:
    return 1 if method == "min-max" else _COST_OF_CLIPPING


class Search:
    def __init__(self, model: ir.Model, statistics: Mapping[str, Statistics], trials: Trials, half_plan: Plan) -> None:
        """`model` is the graph to deploy, whose arithmetic is counted; `trials` may run a smaller one."""
        self.model, self.statistics, self.trials, self.half_plan = model, statistics, trials, half_plan
        self.layers = {name: layer for name, layer in weight_layers(model).items() if name in half_plan.named("fp16")}
        self.allowed = _ALLOWANCE * trials.budget.max_loss
        self.groups = _group(list(self.layers))
        self.methods: list[Trial] = []
        self.method, self.whole, outcome = self._best_whole_plan()
        self.units = self._rank_units(outcome)
        self.whole = self._widened({unit.name: self._headroom(unit.error) for unit in self.units})
        self.outcomes: dict[int, Outcome] = {}

    def plans(self) -> Iterator[Plan]:
        """The plan with the most INT8 within the budget, then ever more careful ones."""
        shares = np.cumsum([unit.share for unit in self.units])
        first = count = self._most_units(below=len(self.units) + 1)
        for kept in (*_RETREATS, 0):
            if not count:
                return
            yield self._plan(count)
            count = self._most_units(below=min(count, 1 + int((shares <= kept * shares[first - 1]).sum())))

    def least_loss(self) -> float:
        return min(outcome.loss for outcome in self.outcomes.values())

    def findings(self, chosen: Plan, boundaries: int) -> Findings:
        curve = [
            self._trial(f"{n} of {len(self.units)}", self._plan(n), self.outcomes[n]) for n in sorted(self.outcomes)
        ]
        units = [unit.model_copy(update={"in_int8": unit.layers[0] in chosen.named("int8")}) for unit in self.units]
        return Findings(methods=self.methods, method=self.method, sensitivity=units, curve=curve, boundaries=boundaries)

    def _best_whole_plan(self) -> tuple[str, Plan, Outcome]:
        """The best way to put every layer in INT8. Corrections can cost kernels, so plain ranges are tried first."""
        tried: list[tuple[str, Plan, Outcome]] = []
        handicaps: dict[str, float] = {}

        def attempt(name: str, plan: Plan, handicap: float) -> None:
            handicaps[name] = handicap
            tried.append((name, plan, outcome := self.trials.outcome(plan)))
            self.methods.append(self._trial(name, plan, outcome))
            logger.info(f"  All in INT8, {name}: {outcome.loss:.2f} dB lost, {outcome.psnr:.1f} dB from PyTorch")

        def best() -> tuple[str, Plan, Outcome]:
            return min(
                tried, key=lambda entry: (handicaps[entry[0]] * np.mean(entry[2].frame_losses), handicaps[entry[0]])
            )

        def falls_short() -> bool:
            return best()[2].loss > self.allowed

        for method in METHODS:
            attempt(method, self._whole_plan(method, {}), _handicap(method))
        if falls_short():
            chosen = {name: choose_divisors(layer, self.statistics[name]) for name, layer in self.layers.items()}
            divisors = {name: values for name, values in chosen.items() if values is not None}
            for method in METHODS:
                attempt(f"{method}, equalised", self._whole_plan(method, divisors), _handicap(method))
        if falls_short():
            name, plan, _ = best()
            means = {layer: _short(self.statistics[layer].mean) for layer in self.layers}
            attempt(f"{name}, bias corrected", plan.model_copy(update={"input_means": means}), handicaps[name])
        return best()

    def _whole_plan(self, method: Method, divisors: Mapping[str, NDArray[np.float32]]) -> Plan:
        ranges = [input_range(self.statistics[name], method, divisors.get(name)) for name in self.layers]
        reaches = _short(np.maximum(ranges, _SMALLEST_RANGE))
        layers = {name: Layer(precision="int8", range=reach) for name, reach in zip(self.layers, reaches, strict=True)}
        equalisation = {name: _short(values) for name, values in divisors.items()}
        return Plan(layers={**self.half_plan.layers, **layers}, equalisation=equalisation)

    def _rank_units(self, whole: Outcome) -> list[Sensitivity]:
        # Measured where INT8 hurts most: on one frame of each kind.
        kinds = [(probe.hard, probe.extreme) for probe in self.trials.probes]
        frames = list({kinds[i]: i for i in np.argsort(whole.frame_losses).tolist()}.values())
        units = [
            Sensitivity(
                name=name, layers=layers, share=share_of_arithmetic(self.model, layers), error=self._error(name, frames)
            )
            for name, layers in tqdm(self.groups.items(), desc="Sensitivity", unit="layer")
        ]
        return sorted(units, key=lambda unit: unit.error / unit.share)

    def _error(self, unit: str, frames: Sequence[int]) -> float:
        """On a flat map, rounding is a bias whose size is luck. So a small error must hold at the wider range too."""
        error = self.trials.added_error(self.whole.with_int8(self.groups[unit]), frames)
        if (headroom := self._headroom(error)) == _HEADROOM:
            return error
        widened = self._widened({unit: headroom}).with_int8(self.groups[unit])
        return max(error, self.trials.added_error(widened, frames) / headroom**2)

    def _headroom(self, error: float) -> float:
        """Most where rounding hardly matters. New frames can double a deep layer's peak."""
        affordable = self.trials.budget.allowed_error * min(_ERROR_FOR_HEADROOM, 1 / len(self.groups))
        return _HEADROOM * float(np.sqrt(affordable / max(error, 1e-12)).clip(1, _MORE_HEADROOM))

    def _widened(self, headrooms: Mapping[str, float]) -> Plan:
        layers = dict(self.whole.layers)
        for unit, headroom in headrooms.items():
            names = self.groups[unit]
            reaches = np.minimum(headroom * np.array([layers[name].range for name in names]), _LARGEST_RANGE)
            layers |= {x: Layer(precision="int8", range=y) for x, y in zip(names, _short(reaches), strict=True)}
        return self.whole.model_copy(update={"layers": layers})

    def _most_units(self, below: int) -> int:
        passes, fails = 0, below
        count = fails - 1
        while fails - passes > 1:
            if count not in self.outcomes:
                self.outcomes[count] = self.trials.outcome(plan := self._plan(count))
                share = share_of_arithmetic(self.model, plan.named("int8"))
                logger.info(f"  {share:.0%} in INT8: {self.outcomes[count].loss:.2f} dB lost")
            passes, fails = (count, fails) if self.outcomes[count].loss <= self.allowed else (passes, count)
            count = (passes + fails) // 2
        return passes

    def _plan(self, count: int) -> Plan:
        return self.whole.with_int8({name for unit in self.units[:count] for name in unit.layers})

    def _trial(self, name: str, plan: Plan, outcome: Outcome) -> Trial:
        return Trial(
            name=name, share=share_of_arithmetic(self.model, plan.named("int8")), loss=outcome.loss, psnr=outcome.psnr
        )


def _group(names: Sequence[str]) -> dict[str, list[str]]:
    """Each layer alone; or, where they are too many, the layers under each numbered module together."""
    if len(names) <= _MOST_UNITS:
        return {name: [name] for name in names}
    groups = defaultdict(list)
    for name in names:
        block = re.match(r"[^/.]+(\.\d+)*", name)
        groups[block[0] if block else name].append(name)
    return groups
