"""The training loop with a detector as its aim, and the verdict on its result."""

from __future__ import annotations

import copy
import logging
import math
from functools import cached_property, partial

from tabulate import tabulate
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

import networks
from detection import ap50_change, clahe, verdict
from training.loop import Run, Trainer
from training.losses import misjudgement
from training.processes import Process
from training.scoring import closing_advice
from training.tuning.frozen import FrozenDetector
from training.tuning.held_out import HeldOut, Judged
from training.tuning.limits import broken, harm_loss, limits_for, reached

logger = logging.getLogger("fairweather.training")

#: The weights of the detector's loss, which is a sum over a crop's few objects, and of `misjudgement`.
_DETECTOR_WEIGHT, _JUDGEMENT_WEIGHT = 0.3, 0.5
#: How much of what was learnt `back_off` keeps, in the order that it tries.
_SHARES_KEPT = (1.0, 0.9, 0.75, 0.5)


class Tuner(Trainer):
    """Trains through the detector, and chooses by its AP50 among the weights that keep the limits."""

    def __init__(self, run: Run, process: Process, detector: FrozenDetector, held_out: HeldOut) -> None:
        super().__init__(run, process)
        self.detector, self.held_out = detector, held_out

    def batch_loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        degraded, target, objects, has_weather = (part.contiguous() for part in batch)
        restored, odds = self.forward(model, degraded)
        restored = restored.float()
        loss = self.loss(restored, target) + harm_loss(restored, degraded, target, has_weather)
        if odds is not None:
            loss = loss + _JUDGEMENT_WEIGHT * misjudgement(odds, has_weather)
        if has_weather.any():  # A clear crop is only to be left alone.
            unseen = self.detector.loss(restored[has_weather].clamp(0, 1), objects[has_weather], self.held_out.labels)
            loss = loss + _DETECTOR_WEIGHT * has_weather.float().mean() * unseen
        return loss

    def judge(self, network: nn.Module, title: str) -> Judged:
        return self.held_out.judge(partial(networks.restore_frame, network.to(self.process.device)), title)

    @cached_property
    def start(self) -> Judged:
        return self.judge(copy.deepcopy(self.first_network), "Scoring the first weights")

    def validate(self, network: nn.Module, curves: SummaryWriter | None) -> float:
        if curves is None:
            return self.start.ap50
        judged, step = self.judge(network, "Held-out frames"), self.progress.step
        curves.add_scalar("validation_ap50", judged.ap50, step)
        for measure in judged.harms:
            curves.add_scalar(f"validation_harm/{measure}", reached(judged.harms, measure), step)
        faults = broken(judged.harms, limits_for(self.start.harms))
        refusal = f". These weights are passed over: {'; '.join(faults)}" if faults else ""
        logger.info(f"\nStep {step}, held-out AP50: {judged.ap50:.1f} (at the start {self.start.ap50:.1f}){refusal}")
        return -math.inf if faults else judged.ap50

    def back_off(self) -> None:
        """If the last weights score best but break a limit, takes them part of the way back to the first ones."""
        progress, limits = self.progress, limits_for(self.start.harms)
        network = copy.deepcopy(self.network)
        first, last = dict(self.first_network.named_parameters()), dict(self.network.named_parameters())
        # An untrained network's output layers start at zero. Moving only those weakens its change, and spares the rest.
        outputs = [] if self.run.init else [name for name in first if not first[name].any()]
        for share in _SHARES_KEPT:
            for name in outputs or first:
                network.get_parameter(name).data = first[name].data.to(last[name]).lerp(last[name].data, share)
            judged = self.judge(network, f"{share:.0%} of the way from the first weights to the last")
            assert progress.best_score is not None
            if judged.ap50 <= progress.best_score:
                return
            faults = broken(judged.harms, limits)
            if faults:
                logger.info(f"At {share:.0%} of the way from the first weights to the last, {'; '.join(faults)}")
            else:
                logger.info(f"Weights {share:.0%} of the way from the first to the last keep the limits, and are best")
                progress.best_score = judged.ap50
                self.folder.save_weights("best", network, progress)
                self.folder.save_state(self.network, self.optimiser, progress)
                return

    def report(self) -> str:
        """The verdict, the figures behind it, and what to do next."""
        held_out, out, start = self.held_out, self.run.out, self.start
        assert self.progress.best_score is not None and self.progress.start_score is not None
        has_gained = self.progress.best_score > self.progress.start_score
        best = self.judge(networks.load(out / "best.safetensors"), "Scoring the best weights") if has_gained else start
        raw = held_out.judge(lambda frame: frame, "No restoration", with_harms=False)
        equalised = held_out.judge(clahe, "CLAHE", with_harms=False)
        rivals = {"no restoration": raw, "CLAHE": equalised, "the first weights": start}

        frames = "clear frames under synthetic weather, against the detector's own results in the clear"
        lines = [f"On the held-out {frames if held_out.is_synthetic else 'frames with boxes'}:"]
        for name, rival in rivals.items():
            lines.append(verdict("best.safetensors", ap50_change(rival.matches, best.matches, held_out.groups), name))
        lines.append("These frames chose the weights, so they flatter them. Score others with benchmarks.detection.")
        scores = [[name, judged.ap50] for name, judged in {**rivals, "best.safetensors": best}.items()]
        harms = []
        for measure, limit in limits_for(start.harms).items():
            before, after = reached(start.harms, measure), reached(best.harms, measure)
            harms.append([measure.replace("_", " "), limit, before, after, reached(best.harms, measure, spared=0)])
        columns = ["Harm, in nine frames of ten", "Limit", "First weights", "Best weights", "Their worst frame"]
        tables = [tabulate(scores, ["Restorer", "AP50"], floatfmt=".1f"), tabulate(harms, columns, floatfmt=".2f")]
        return "\n\n".join(["\n".join(lines), *tables, closing_advice(out, has_gained)])
