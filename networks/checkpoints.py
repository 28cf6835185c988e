"""From a checkpoint to the network that it belongs to, and back."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from networks.architectures.dark_channel import DarkChannelPrior
from networks.base import Network
from networks.catalogue import NETWORKS
from networks.tensor_files import CheckpointError, read_tensors

STARTER = "starter"
#: The names that `load` takes in place of a file.
BUILT_IN = (STARTER, DarkChannelPrior.name)
STARTER_PATH = Path(__file__).with_name("weights") / "starter.safetensors"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    network: Network
    sha256: str
    #: The key that the weights stood under, such as "params_ema".
    wrapper: str | None


def load(source: str | Path) -> Network:
    """The network of a checkpoint file, of "starter" or of "dark-channel", in FP32 and ready to evaluate."""
    return open_checkpoint(source).network


def open_checkpoint(source: str | Path) -> Checkpoint:
    if source == DarkChannelPrior.name:
        return Checkpoint(DarkChannelPrior().eval(), hashlib.sha256(DarkChannelPrior.name.encode()).hexdigest(), None)
    path = STARTER_PATH if source == STARTER else Path(source)
    try:
        tensors, wrapper = read_tensors(path)
        network = _assemble(tensors)
    except CheckpointError as error:
        known = ", ".join(network.name for network in NETWORKS)
        raise CheckpointError(f"{path} {error}. Known networks: {known}.") from error
    return Checkpoint(network, hashlib.sha256(path.read_bytes()).hexdigest(), wrapper)


def serialise(network: Network, notes: Mapping[str, str] | None = None, dtype: torch.dtype = torch.float32) -> bytes:
    """A safetensors file that `load` reads. The settings in its metadata are for people: `load` trusts the shapes."""
    import safetensors.torch

    tensors = {key: value.to("cpu", dtype).contiguous() for key, value in network.state_dict().items()}
    settings = json.dumps(dataclasses.asdict(network.config))
    return safetensors.torch.save(tensors, {"network": network.name, "config": settings, **(notes or {})})


def _replace(key: str, pairs: Iterable[tuple[str, str]]) -> str:
    key = f".{key}"
    for old, new in pairs:
        # A text with no dot in front matches only at the start of a key.
        if old.startswith("."):
            key = key.replace(old, new)
        elif key.startswith(f".{old}"):
            key = f".{new}{key[len(old) + 1 :]}"
    return key[1:]


def _assemble(tensors: Mapping[str, Tensor]) -> Network:
    for kind in NETWORKS:
        names = {_replace(key, kind.renames): key for key in tensors if not (kind.unused and kind.unused.match(key))}
        if kind.recognises(names):
            return _fill(kind, names, tensors)
    raise CheckpointError(f"is not a known network (its keys begin {_some(tensors)})")


class _Shapes(dict[str, tuple[int, ...]]):
    """Remembers which tensors the settings came from: when one of those is wrong, the others get the blame."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(shapes)
        self.consulted: list[str] = []

    def __getitem__(self, key: str) -> tuple[int, ...]:
        self.consulted.append(key)
        return super().__getitem__(key)


def _fill(kind: type[Network], names: Mapping[str, str], tensors: Mapping[str, Tensor]) -> Network:
    in_authors_layout = any(ours != theirs for ours, theirs in names.items())
    backwards = [(ours, theirs) for theirs, ours in reversed(kind.renames)] if in_authors_layout else []

    def as_in_file(keys: Iterable[str]) -> list[str]:
        return [names.get(key) or _replace(key, backwards) for key in keys]

    def fault(problem: str) -> CheckpointError:
        return CheckpointError(f"looks like {kind.name}, but {problem}")

    state = {ours: tensors[theirs] for ours, theirs in names.items()}
    shapes = _Shapes({key: tuple(value.shape) for key, value in state.items()})
    try:
        with torch.device("meta"):
            network = kind.from_shapes(shapes)
    except KeyError as error:
        raise fault(f"lacks {_some(as_in_file(error.args))}") from error
    except (IndexError, ValueError, ZeroDivisionError) as error:
        raise fault(f"the shapes of {', '.join(as_in_file(shapes.consulted))} fit no form of it ({error})") from error

    expected = {key: tuple(value.shape) for key, value in network.state_dict().items()}
    if missing := [key for key in expected if key not in state]:
        raise fault(f"lacks {_some(as_in_file(missing))}")
    if extra := [key for key in state if key not in expected]:
        raise fault(f"has tensors that it does not: {_some(as_in_file(extra))}")
    if wrong := [key for key in expected if state[key].shape != expected[key]]:
        problem = f"{names[wrong[0]]} has shape {list(state[wrong[0]].shape)}, not {list(expected[wrong[0]])}"
        if len(wrong) > 1:
            sources = ", ".join(as_in_file(shapes.consulted))
            problem += f", and {len(wrong) - 1} more disagree with the settings read from {sources}"
        raise fault(problem)
    if broken := [key for key, value in state.items() if not value.isfinite().all()]:
        raise fault(f"has NaN or infinite values in {_some(as_in_file(broken))}")

    network.load_state_dict({key: value.to(torch.float32, copy=True) for key, value in state.items()}, assign=True)
    return network.eval()


def _some(keys: Iterable[str]) -> str:
    keys = list(keys)
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
