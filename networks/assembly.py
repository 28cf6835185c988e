"""Finding the known networks among a file's tensors by their names and shapes, under whatever prefix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from networks.base import Network
from networks.catalogue import NETWORKS
from networks.tensor_files import CheckpointError, Tensors

#: A smaller set of tensors is no known network, even with a few missing.
_FEWEST_TENSORS = 4
#: A network is looked for under at most this many nested prefixes.
_MOST_PREFIXES = 8


class Misfit(CheckpointError):
    """Tensors that look like a known network's, but do not fit it."""

    def __init__(self, message: str, likeness: int) -> None:
        super().__init__(message)
        #: How many of the network's tensors were there. The nearest miss is the one to report.
        self.likeness = likeness


@dataclass
class Search:
    """The networks that were found, and the near misses. Each is listed by the dotted key that it stands under."""

    found: dict[str, Network] = field(default_factory=dict)
    misfits: dict[str, Misfit] = field(default_factory=dict)

    def through(self, tensors: Tensors, key: str, depth: int = 0) -> bool:
        """Looks for networks in these tensors and under each of their prefixes. Says whether it found any."""
        if self._fits(tensors, key):
            return True
        if depth >= _MOST_PREFIXES:
            return False
        groups: dict[str, Tensors] = defaultdict(dict)
        for name, tensor in tensors.items():
            prefix, _, rest = name.partition(".")
            groups[prefix][rest] = tensor
        taken = set()
        for prefix, group in groups.items():
            if len(group) >= _FEWEST_TENSORS and self.through(group, f"{key}.{prefix}".lstrip("."), depth + 1):
                taken.add(prefix)
        if taken:  # What is left may be a network too: raw weights with no prefix, beside their averaged copy.
            self.misfits.pop(key, None)
            self._fits({name: tensor for name, tensor in tensors.items() if name.partition(".")[0] not in taken}, key)
        return bool(taken)

    def _fits(self, tensors: Tensors, key: str) -> bool:
        weights = [name for name in tensors if "." in name]  # Bare names are a training script's notes.
        for kind in NETWORKS:
            used = [name for name in weights if not (kind.unused and kind.unused.match(name))]
            names = {_replace(name, kind.renames): name for name in used}
            if kind.recognises(names):
                try:
                    self.found[key] = _fill(kind, names, tensors)
                except Misfit as error:
                    self.misfits[key] = error
                break
        return key in self.found


def _replace(key: str, pairs: Iterable[tuple[str, str]]) -> str:
    key = f".{key}"
    for old, new in pairs:
        # A text with no dot in front matches only at the start of a key.
        if old.startswith("."):
            key = key.replace(old, new)
        elif key.startswith(f".{old}"):
            key = f".{new}{key[len(old) + 1 :]}"
    return key[1:]


class _Shapes(dict[str, tuple[int, ...]]):
    """Remembers which tensors the settings came from: when one of those is wrong, the others get the blame."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(shapes)
        self.consulted: list[str] = []

    def __getitem__(self, key: str) -> tuple[int, ...]:
        self.consulted.append(key)
        return super().__getitem__(key)


def _fill(kind: type[Network], names: Mapping[str, str], tensors: Mapping[str, Tensor]) -> Network:
    """Makes a network of this kind with these weights, or raises a Misfit. `names` maps our keys to the file's."""
    in_authors_layout = any(ours != theirs for ours, theirs in names.items())
    backwards = [(ours, theirs) for theirs, ours in reversed(kind.renames)] if in_authors_layout else []

    def as_in_file(keys: Iterable[str]) -> list[str]:
        return [names.get(key) or _replace(key, backwards) for key in keys]

    def fault(problem: str) -> Misfit:
        likeness = sum(key in state for key in (*shapes.consulted, *expected))
        return Misfit(f"looks like {kind.name}, but {problem}", likeness)

    state = {ours: tensors[theirs] for ours, theirs in names.items()}
    shapes = _Shapes({key: tuple(value.shape) for key, value in state.items()})
    expected: dict[str, tuple[int, ...]] = {}
    try:
        with torch.device("meta"):
            network = kind.from_shapes(shapes)
    except KeyError as error:
        raise fault(f"lacks {some(as_in_file(error.args))}") from error
    except (IndexError, ValueError, ZeroDivisionError) as error:
        raise fault(f"the shapes of {', '.join(as_in_file(shapes.consulted))} fit no form of it ({error})") from error

    expected = {key: tuple(value.shape) for key, value in network.state_dict().items()}
    missing = [key for key in expected if key not in state]
    if missing:
        raise fault(f"lacks {some(as_in_file(missing))}")
    extra = [key for key in state if key not in expected]
    if extra:
        raise fault(f"has tensors that it does not: {some(as_in_file(extra))}")
    wrong = [key for key in expected if state[key].shape != expected[key]]
    if wrong:
        problem = f"{names[wrong[0]]} has shape {list(state[wrong[0]].shape)}, not {list(expected[wrong[0]])}"
        if len(wrong) > 1:
            sources = ", ".join(as_in_file(shapes.consulted))
            problem += f", and {len(wrong) - 1} more disagree with the settings read from {sources}"
        raise fault(problem)
    broken = [key for key, value in state.items() if not value.isfinite().all()]
    if broken:
        raise fault(f"has NaN or infinite values in {some(as_in_file(broken))}")

    network.load_state_dict({key: value.to(torch.float32, copy=True) for key, value in state.items()}, assign=True)
    return network.eval()


def some(keys: Iterable[str]) -> str:
    """The first three keys, for a message."""
    keys = list(keys)
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
