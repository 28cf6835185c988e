"""Resuming the runs that earlier versions began. `run_folder.py` has today's format."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import safetensors
import torch

import networks
from networks.terms import EARLIER_STARTERS
from training.data import Scene
from training.run_folder import DATA, RESUME_FILE, Progress, RunFolder
from training.samples import validation_frames
from training.scoring import mean_psnr, score

logger = logging.getLogger("fairweather.training")


def continue_earlier_starter(folder: Path) -> tuple[networks.Network, str] | None:
    """For a run that began with an earlier starter: the weights that it has reached, and that starter's hash.

    `--init starter` now names other weights, which could not resume it. Any other folder gives None.
    """
    resume_file = folder / RESUME_FILE
    try:
        with safetensors.safe_open(resume_file, "pt") as file:
            reached = networks.load(f"{resume_file}#network")
            first_hash = json.loads(file.metadata()["training"])["init"]
    except (OSError, safetensors.SafetensorError):
        return None
    if first_hash not in EARLIER_STARTERS:
        return None
    logger.info("This run began with an earlier starter, and goes on from the weights that it has reached")
    return reached, first_hash


def update_best_score(folder: RunFolder, progress: Progress, validation: Sequence[Scene], device: torch.device) -> None:
    """Scores the best weights again if the run began before version 0.5, whose held-out frames had other weather."""
    began_before_0_5 = folder.stored_settings is not None and DATA not in folder.stored_settings
    if began_before_0_5 and progress.best_score is not None:
        best = networks.load(folder.path / "best.safetensors").to(device)
        progress.best_score = mean_psnr(score(best, validation_frames(validation)))
