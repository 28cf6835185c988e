"""The training loop, in one process or under torchrun."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch
import torch.distributed as distributed
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

import networks
from runtime.errors import FairweatherError
from training.data import Batches, Split, validation_frames
from training.losses import unsteadiness, weighted_loss, with_twins
from training.optimisers import Optimiser
from training.recipes import Recipe
from training.run_folder import Progress, RunFolder
from training.scoring import score

logger = logging.getLogger("fairweather.training")

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
#: Scores are capped at this when the best weights are chosen, or clear frames at 100 dB would outweigh the weather.
_ENOUGH_DB = 40.0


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


@contextmanager
def _process_group() -> Iterator[tuple[torch.device, int, int]]:
    """This process's device and rank, and the number of processes."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ:
        yield device, 0, 1
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def _default_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def train(run: Run) -> None:
    """Trains to the recipe's last epoch, from wherever the run in `run.out` stopped."""
    with _process_group() as (device, rank, processes):
        if run.recipe.batch % processes:
            raise FairweatherError(f"a batch of {run.recipe.batch} cannot be shared among {processes} processes")
        _Trainer(run, device, rank, processes).train()


class _Trainer:
    def __init__(self, run: Run, device: torch.device, rank: int, processes: int) -> None:
        self.run, self.device, self.leads, self.processes = run, device, rank == 0, processes
        self.precision = run.precision or _default_precision(device)
        torch.manual_seed(run.recipe.seed)
        start = networks.open_checkpoint(run.init) if run.init else None
        self.network = start.network if start else networks.PRESETS[run.recipe.network]()
        self.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.optimiser = Optimiser(
            self.network, run.recipe, torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        )
        self.batches = Batches(run.scenes.training, run.recipe, rank, processes)
        settings = {"init": start and start.sha256, "scenes": len(run.scenes.training), "precision": self.precision}
        self.folder = RunFolder(run.out, {**asdict(run.recipe), **settings})
        self.progress: Progress = self.folder.resume(self.network, self.optimiser)
        self.loss = weighted_loss(run.recipe.loss, device)

    def train(self) -> None:
        run, progress, total = self.run, self.progress, len(self.batches)
        model = torch.nn.parallel.DistributedDataParallel(self.network) if self.processes > 1 else self.network
        loader = torch.utils.data.DataLoader(
            self.batches, batch_size=None, sampler=range(progress.step, total), num_workers=run.workers
        )
        curves = None
        if self.leads:
            logger.info(
                f"Training {self.network.name} on {self.device} in {self.precision} from step {progress.step} of "
                f"{total}: {len(run.scenes.training)} scenes, and {len(run.scenes.validation)} held out"
            )
            self.folder.save_state(self.network, self.optimiser, progress)  # Claims the folder for these settings.
            curves = SummaryWriter(run.out / "tensorboard", purge_step=progress.step + 1)
        bar = tqdm(loader, initial=progress.step, total=total, unit="step", mininterval=1, disable=not self.leads)
        try:
            for degraded, clean in bar:
                rate = run.recipe.learning_rate * run.recipe.rate_factor(progress.step, self.batches.steps_per_epoch)
                loss = self._step(model, degraded.to(self.device), clean.to(self.device), rate)
                progress.step += 1
                if curves is not None:
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    curves.add_scalar("loss", loss, progress.step)
                    curves.add_scalar("learning_rate", rate, progress.step)
                    self._record(curves, last=progress.step == total)
        except FloatingPointError as error:
            raise FairweatherError(
                f"training stopped at step {progress.step}: {error}. The checkpoints in {run.out} are from before "
                "that; start a new run from last.safetensors with --init and a lower --learning-rate"
            ) from error
        finally:
            bar.close()
            if curves is not None:
                curves.close()

    def _step(self, model: torch.nn.Module, degraded: torch.Tensor, clean: torch.Tensor, rate: float) -> float:
        steadiness = self.run.recipe.steadiness
        with torch.autocast(self.device.type, PRECISIONS[self.precision], enabled=self.precision != "fp32"):
            restored, *twins = model(with_twins(degraded) if steadiness else degraded).float().split(len(clean))
        loss = self.loss(restored, clean)
        if steadiness:
            loss = loss + steadiness * unsteadiness(restored, *twins)
        total = loss.detach().clone()
        if self.processes > 1:  # Share the loss, so that all stop together and none waits for ever.
            distributed.all_reduce(total)
        if not total.isfinite():
            raise FloatingPointError(f"the loss is {total.item()}")
        self.optimiser.step(loss, rate)
        return total.item() / self.processes

    def _record(self, curves: SummaryWriter, last: bool) -> None:
        progress = self.progress
        validating = last or progress.step % self.run.validate_every == 0
        if not (validating or progress.step % self.run.save_every == 0):
            return
        # The loss was finite before the last update; only a run of the new weights shows that they are sound.
        frames = validation_frames(self.run.scenes.validation)
        scores = score(self.network, frames if validating else [next(frames)])
        if validating:
            for kind, result in scores.items():
                curves.add_scalar(f"validation_psnr/{kind}", result.psnr, progress.step)
                curves.add_image(f"validation/{kind}", result.picture, progress.step, dataformats="HWC")
            figures = ", ".join(f"{kind} {s.input_psnr:.2f} to {s.psnr:.2f}" for kind, s in scores.items())
            logger.info(f"\nStep {progress.step}, validation PSNR in dB: {figures}")
            mean = fmean(min(result.psnr, _ENOUGH_DB) for result in scores.values())
            if progress.best_psnr is None or mean > progress.best_psnr:
                progress.best_psnr = mean
                self.folder.save_weights("best", self.network, progress)
        self.folder.save_weights("last", self.network, progress)
        self.folder.save_state(self.network, self.optimiser, progress)
