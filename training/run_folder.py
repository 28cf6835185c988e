"""A run's folder: the weights to deploy, and all that resuming needs. Every file is replaced whole.

`run_upgrade.py` resumes the runs of earlier versions.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

import networks
from runtime.errors import FairweatherError
from runtime.files import write_whole
from training.optimisers import Optimiser

#: The setting that holds `data.fingerprints`.
DATA = "data"
RESUME_FILE = "resume.safetensors"


@dataclass
class Progress:
    step: int = 0
    #: The best validation score: PSNR, or AP50 in tuning for a detector.
    best_score: float | None = None
    seconds: float = 0
    #: The validation score of the first weights, once they have been scored.
    start_score: float | None = None


def require_same_settings(folder: Path, stored: str, given: str) -> None:
    """Refuses to resume a run under other settings or on other data. `stored` and `given` are JSON.

    A setting that was not stored counts as None. Runs before version 0.5 stored no hash of their data, so any passes.
    """
    before, now = json.loads(stored), json.loads(given)
    old_data, new_data = before.get(DATA), now.pop(DATA)
    changes = [f"{key} was {before.get(key)}, now {now[key]}" for key in now if before.get(key) != now[key]]
    if old_data is not None and list(old_data) != list(new_data):
        change = f"it began on {', '.join(old_data.values())}"
        for digest, path in new_data.items():
            if digest not in old_data:
                change += f", and not on what is now in {path}"
        changes.append(change)
    if changes:
        raise FairweatherError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its command to resume it, or choose another --out"
        )


class RunFolder:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        """`settings` is all that decides the run's course; a run resumes only under the same."""
        self.path, self.settings = path, json.dumps(settings)
        self.resume_file = path / RESUME_FILE
        #: The settings as `resume` found them in the folder. None for a new run.
        self.stored_settings: dict[str, Any] | None = None

    def resume(self, network: networks.Network, optimiser: Optimiser) -> Progress:
        """Loads the stored weights and optimiser, if there are any, and says how far the run has come."""
        if not self.resume_file.exists():
            others = sorted(self.path.glob("*.safetensors"))
            if others:
                raise FairweatherError(f"{others[0]} is not from a run that can be resumed; choose another --out")
            return Progress()
        try:
            with safetensors.safe_open(self.resume_file, "pt") as file:
                notes = file.metadata()
            tensors = safetensors.torch.load_file(self.resume_file)
        except safetensors.SafetensorError as error:
            raise FairweatherError(f"{self.resume_file} is damaged; start a new run with --init") from error
        require_same_settings(self.path, notes["training"], self.settings)
        self.stored_settings = json.loads(notes["training"])

        def under(prefix: str) -> dict[str, Any]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        network.load_state_dict(under("network."))
        optimiser.load_state(under("optimiser."))
        optimiser.scaler.load_state_dict(json.loads(notes["scaler"]))
        stored = json.loads(notes["progress"])
        # Runs up to version 0.7 call their scores best_psnr and start_psnr.
        return Progress(**{key.replace("psnr", "score"): value for key, value in stored.items()})

    def save_state(self, network: networks.Network, optimiser: Optimiser, progress: Progress) -> None:
        tensors = {f"network.{key}": value.contiguous() for key, value in network.state_dict().items()}
        tensors |= {f"optimiser.{key}": value.contiguous() for key, value in optimiser.state().items()}
        notes = {**self._notes(progress), "scaler": json.dumps(optimiser.scaler.state_dict())}
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.resume_file, safetensors.torch.save(tensors, notes))

    def save_weights(self, name: str, network: networks.Network, progress: Progress) -> None:
        write_whole(self.path / f"{name}.safetensors", networks.serialise(network, self._notes(progress)))

    def _notes(self, progress: Progress) -> dict[str, str]:
        return {"training": self.settings, "progress": json.dumps(asdict(progress))}
