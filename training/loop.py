"""The training loop, in one process or under torchrun."""

from __future__ import annotations

import copy
import logging
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

import networks
from networks.architectures.two_stage import TwoStageRestorer, WeatherOdds
from networks.terms import joined
from runtime.errors import FairweatherError
from training.agreement import WithCoarseTwin, disagreement
from training.data import Batches, Sample, Split, fingerprints
from training.losses import misjudgement, unsteadiness, weighted_loss, with_twins
from training.optimisers import Optimiser
from training.processes import Process, this_process
from training.recipes import Recipe
from training.run_folder import DATA, Progress, RunFolder
from training.run_upgrade import continue_earlier_starter, update_best_score
from training.samples import pair_of_crops, validation_frames
from training.scoring import mean_psnr, score

logger = logging.getLogger("fairweather.training")

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
#: The weight of `misjudgement`, for a network that judges whether there is weather.
_JUDGEMENT_WEIGHT = 0.02
_BAR = "{percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    scenes: Split
    out: Path
    #: A checkpoint to fine-tune, in place of the recipe's untrained network.
    init: str | None = None
    #: By default BF16 on a GPU that has it, FP16 on other GPUs, and FP32 on a CPU.
    precision: str | None = None
    save_every: int = 200
    validate_every: int = 2000
    workers: int = 0
    #: Makes an input and its target from a scene. By default, `pair_of_crops` for the recipe's stage.
    sample: Sample | None = None
    #: A network whose result on each batch is the target.
    teacher: torch.nn.Module | None = None
    #: The names of parameters that stay as they are.
    frozen: tuple[str, ...] = ()
    #: Whether the first weights stay the best until later ones score higher.
    start_competes: bool = True
    #: A teacher's licence terms. The trained weights inherit them, together with those of the first weights.
    terms: str | None = None
    #: What else must be the same for the run to resume.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def first_network(self) -> tuple[networks.Network, str | None]:
        """The weights that the run starts from, and their checkpoint's hash."""
        torch.manual_seed(self.recipe.seed)
        start = networks.open_checkpoint(self.init) if self.init else None
        if self.init == networks.STARTER:
            earlier = continue_earlier_starter(self.out)
            if earlier:
                return earlier
        if start is None:
            return networks.PRESETS[self.recipe.network](), None
        return start.network, start.identity if "#" in str(self.init) else start.sha256


def _default_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def train(run: Run) -> float:
    """Trains to the recipe's end, from wherever the run in `run.out` stopped. Gives the best validation score."""
    with this_process() as process:
        trainer = Trainer(run, process)
        trainer.train()
        return process.from_leader(lambda: trainer.progress.best_score or 0.0)


class Trainer:
    """Trains towards target pictures, and chooses by PSNR. For another aim, replace `batch_loss` and `validate`."""

    def __init__(self, run: Run, process: Process) -> None:
        if run.recipe.batch % process.count:
            raise FairweatherError(f"a batch of {run.recipe.batch} cannot be shared among {process.count} processes")
        self.run, self.process = run, process
        device, stage = process.device, run.recipe.stage
        self.precision = run.precision or _default_precision(device)
        self.network, init = run.first_network()
        if not list(self.network.parameters()):
            raise FairweatherError(f"{self.network.name} has no weights to train")
        self.network.terms = joined([self.network.terms, run.terms])
        self.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if stage and not isinstance(self.network, TwoStageRestorer):
            raise FairweatherError(f"the recipe trains the {stage} stage, and {self.network.name} has no stages")
        #: The part that learns: one stage, or the whole network.
        self.trained = self.network.get_submodule(stage or "")
        for name in run.frozen:
            self.network.get_parameter(name).requires_grad_(False)
        scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self.optimiser = Optimiser(self.trained, run.recipe, scaler)
        sample = run.sample or partial(pair_of_crops, stage=stage)
        self.batches = Batches(run.scenes.training, run.recipe, sample, process.rank, process.count)
        settings = {"init": init, "scenes": len(run.scenes.training), "precision": self.precision}
        data = process.from_leader(lambda: fingerprints([*run.scenes.training, *run.scenes.validation]))
        self.folder = RunFolder(run.out, {**asdict(run.recipe), **settings, **run.settings, DATA: data})
        for scene in run.scenes.validation:  # A file that cannot be read is named now, not after the steps are spent.
            scene.read()
        self.first_network = copy.deepcopy(self.network).cpu()
        self.progress: Progress = self.folder.resume(self.network, self.optimiser)
        if self.share_done < 1:
            update_best_score(self.folder, self.progress, run.scenes.validation, device)
        self.loss = weighted_loss(run.recipe.loss, device)
        self.teacher = run.teacher and run.teacher.to(device)

    @property
    def share_done(self) -> float:
        return self.run.recipe.share_done(self.progress.step, self.batches.steps_per_epoch, self.progress.seconds)

    def train(self) -> None:
        run, recipe, progress, process = self.run, self.run.recipe, self.progress, self.process
        model = self.trained
        if recipe.agreement_pixels:
            model = WithCoarseTwin(model, recipe.agreement_pixels)
        if process.count > 1:
            model = torch.nn.parallel.DistributedDataParallel(model)
        steps = range(progress.step, len(self.batches) if self.share_done < 1 else 0)
        loader = torch.utils.data.DataLoader(self.batches, batch_size=None, sampler=steps, num_workers=run.workers)
        curves = None
        process.wait_for_all()  # The leader must not write to the folder until every process has read it.
        if process.leads:
            self._begin()
            curves = SummaryWriter(run.out / "tensorboard", purge_step=progress.step + 1)
        bar = tqdm(initial=self.share_done, total=1, mininterval=1, disable=not process.leads, bar_format=_BAR)
        started = time.monotonic() - progress.seconds
        try:
            for batch in loader:
                factor = recipe.rate_factor(progress.step, self.batches.steps_per_epoch, progress.seconds)
                rate = recipe.learning_rate * factor
                loss = self.batch_loss(model, *(part.to(process.device) for part in batch))
                # Share the loss and the clock, so that all stop together and none waits for ever.
                shared = torch.tensor([loss.item(), time.monotonic() - started], device=process.device)
                mean_loss, progress.seconds = process.mean(shared).tolist()
                if not math.isfinite(mean_loss):
                    raise FloatingPointError(f"the loss is {mean_loss}")
                self.optimiser.step(loss, rate)
                progress.step += 1
                if curves is not None:
                    bar.set_postfix_str(f"step {progress.step}, loss {mean_loss:.4f}", refresh=False)
                    bar.update(self.share_done - bar.n)
                    curves.add_scalar("loss", mean_loss, progress.step)
                    curves.add_scalar("learning_rate", rate, progress.step)
                    self._record(curves, last=self.share_done == 1)
                if self.share_done == 1:
                    break
        except FloatingPointError as error:
            raise FairweatherError(
                f"training stopped at step {progress.step}: {error}. The checkpoints in {run.out} are from before "
                "that; start a new run from last.safetensors with --init and a lower --learning-rate"
            ) from error
        finally:
            bar.close()
            if curves is not None:
                curves.close()

    def _begin(self) -> None:
        """Logs what is about to be trained, claims the folder for these settings, and scores the first weights."""
        run, progress = self.run, self.progress
        end = f"for {run.recipe.minutes:.3g} minutes in all" if run.recipe.minutes else f"of {len(self.batches)}"
        logger.info(
            f"Training {self.network.name} on {self.process.device} in {self.precision} from step {progress.step} "
            f"{end}: {len(run.scenes.training)} scenes, and {len(run.scenes.validation)} held out"
        )
        self.folder.save_state(self.network, self.optimiser, progress)
        if run.start_competes and progress.start_score is None and self.share_done < 1:
            self._score_the_start()

    def _score_the_start(self) -> None:
        """Lets the first weights compete for best.safetensors, so that it is never worse than they are."""
        progress, stage = self.progress, self.run.recipe.stage
        first = copy.deepcopy(self.first_network).get_submodule(stage or "").to(self.process.device)
        progress.start_score = self.validate(first, None)
        if progress.best_score is None or progress.start_score > progress.best_score:
            progress.best_score = progress.start_score
            self.folder.save_weights("best", self.first_network, replace(progress, step=0, seconds=0))
        self.folder.save_state(self.network, self.optimiser, progress)

    def forward(self, model: torch.nn.Module, images: torch.Tensor) -> tuple[Any, torch.Tensor | None]:
        """The model's results in the run's precision, and its log odds that each image has weather, if it has any."""
        odds: list[torch.Tensor] = []
        with ExitStack() as stack:
            for module in self.trained.modules():
                if isinstance(module, WeatherOdds):
                    stack.enter_context(module.register_forward_hook(lambda _, __, out: odds.append(out.flatten())))
            with torch.autocast(self.process.device.type, PRECISIONS[self.precision], enabled=self.precision != "fp32"):
                results = model(images)
        # A frame has weather if any stage says so.
        return results, torch.stack(odds).amax(0).float() if odds else None

    def batch_loss(self, model: torch.nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        recipe = self.run.recipe
        degraded, clean = batch
        with torch.no_grad():
            target = self.teacher(degraded) if self.teacher else clean
        results, odds = self.forward(model, with_twins(degraded) if recipe.steadiness else degraded)
        results, coarse = results if recipe.agreement_pixels else (results, None)
        restored, *twins = results.float().split(len(clean))
        loss = self.loss(restored, target)
        if odds is not None:
            has_weather = (degraded - target).square().mean(dim=(1, 2, 3)) > 255**-2
            loss = loss + _JUDGEMENT_WEIGHT * misjudgement(odds[: len(clean)], has_weather)
        if recipe.steadiness:
            loss = loss + recipe.steadiness * unsteadiness(restored, *twins)
        if coarse is not None and recipe.agreement:
            loss = loss + recipe.agreement * disagreement(results.float(), coarse.float())
        return loss

    def validate(self, network: torch.nn.Module, curves: SummaryWriter | None) -> float:
        """The score on the held-out frames; the highest wins. The first weights are scored with no `curves`."""
        frames = validation_frames(self.run.scenes.validation, self.run.recipe.stage)
        if curves is None:
            return mean_psnr(score(network, tqdm(frames, "Scoring the first weights", leave=False)))
        scores, step = score(network, frames), self.progress.step
        for kind, result in scores.items():
            curves.add_scalar(f"validation_psnr/{kind}", result.psnr, step)
            curves.add_image(f"validation/{kind}", result.picture, step, dataformats="HWC")
        figures = [f"{kind} {result.psnr:.2f} (input {result.input_psnr:.2f})" for kind, result in scores.items()]
        logger.info(f"\nStep {step}, validation PSNR in dB: {', '.join(figures)}")
        return mean_psnr(scores)

    def _record(self, curves: SummaryWriter, last: bool) -> None:
        """Validates and saves, if either is due at this step."""
        progress = self.progress
        if last or progress.step % self.run.validate_every == 0:
            reached = self.validate(self.trained, curves)
            if progress.best_score is None or reached > progress.best_score:
                progress.best_score = reached
                self.folder.save_weights("best", self.network, progress)
        elif progress.step % self.run.save_every == 0:
            # The loss was finite before the last update; only a run of the new weights shows that they are sound.
            score(self.trained, [next(validation_frames(self.run.scenes.validation, self.run.recipe.stage))])
        else:
            return
        self.folder.save_weights("last", self.network, progress)
        self.folder.save_state(self.network, self.optimiser, progress)
