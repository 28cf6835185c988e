"""A run's folder: the weights to deploy, and all that resuming needs. Every file is replaced whole."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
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
_RESUME = "resume.safetensors"


@dataclass
class Progress:
    step: int = 0
    best_psnr: float | None = None
    seconds: float = 0
    #: Of the first weights, once they have been scored.
    start_psnr: float | None = None


def require_same_settings(folder: Path, stored: str, given: str) -> None:
    """Both are JSON. A setting that is not stored is None; data that is not stored, as in older runs, is not known."""
    before, now = json.loads(stored), json.loads(given)
    old, new = before.get(DATA), now.pop(DATA)
    changes = [f"{key} was {before.get(key)}, now {now[key]}" for key in now if before.get(key) != now[key]]
    if old is not None and list(old) != list(new):
        others = [path for digest, path in new.items() if digest not in old]
        changes.append(
            f"it began on {', '.join(old.values())}" + "".join(f", and not on what is now in {x}" for x in others)
        )
    if changes:
        raise FairweatherError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its command to resume it, or choose another --out"
        )


def stored_start(folder: Path) -> tuple[networks.Network, str | None] | None:
    """The weights that a run has reached, and the hash of those that it began with, if it can be resumed."""
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(folder / _RESUME, "pt") as file:
        return networks.load(f"{folder / _RESUME}#network"), json.loads(file.metadata()["training"])["init"]
    return None


class RunFolder:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        """`settings` is all that decides the run's course; a run resumes only under the same."""
        self.path, self.settings = path, json.dumps(settings)
        self.resume_file = path / _RESUME
        #: Whether its best score is from before version 0.5, whose held-out frames had other synthetic weather.
        self.has_older_scores = False

    def resume(self, network: networks.Network, optimiser: Optimiser) -> Progress:
        if not self.resume_file.exists():
            if others := sorted(self.path.glob("*.safetensors")):
                raise FairweatherError(f"{others[0]} is not from a run that can be resumed; choose another --out")
            return Progress()
        try:
            with safetensors.safe_open(self.resume_file, "pt") as file:
                notes = file.metadata()
            tensors = safetensors.torch.load_file(self.resume_file)
        except safetensors.SafetensorError as error:
            raise FairweatherError(f"{self.resume_file} is damaged; start a new run with --init") from error
        require_same_settings(self.path, notes["training"], self.settings)
        self.has_older_scores = DATA not in json.loads(notes["training"])

        def under(prefix: str) -> dict[str, Any]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        network.load_state_dict(under("network."))
        optimiser.load_state(under("optimiser."))
        optimiser.scaler.load_state_dict(json.loads(notes["scaler"]))
        return Progress(**json.loads(notes["progress"]))

    def save_state(self, network: networks.Network, optimiser: Optimiser, progress: Progress) -> None:
        groups = {"network": network.state_dict(), "optimiser": optimiser.state()}
        tensors = {f"{name}.{key}": v.contiguous() for name, group in groups.items() for key, v in group.items()}
        notes = {**self._notes(progress), "scaler": json.dumps(optimiser.scaler.state_dict())}
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.resume_file, safetensors.torch.save(tensors, notes))

    def save_weights(self, name: str, network: networks.Network, progress: Progress) -> None:
        write_whole(self.path / f"{name}.safetensors", networks.serialise(network, self._notes(progress)))

    def _notes(self, progress: Progress) -> dict[str, str]:
        return {"training": self.settings, "progress": json.dumps(asdict(progress))}
