"""From a checkpoint to the network that it belongs to, and back.

A checkpoint has no format number, since its tensors' shapes give the settings. Only its terms have been recorded in
another way, which `terms.py` reads.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import torch

from networks.architectures.dark_channel import DarkChannelPrior, SkyDarkChannelPrior
from networks.assembly import Search, some
from networks.base import Network
from networks.catalogue import NETWORKS
from networks.tensor_files import CheckpointError, Tensors, read_tensors, tidied
from networks.terms import terms_of

logger = logging.getLogger("fairweather.networks")

STARTER = "starter"
_PRIORS = {prior.name: prior for prior in (DarkChannelPrior, SkyDarkChannelPrior)}
#: The names that `load` takes in place of a file.
BUILT_IN = (STARTER, *_PRIORS)
STARTER_PATH = Path(__file__).with_name("weights") / "starter.safetensors"
#: Matches the key of averaged weights, which are the ones that authors evaluate.
_AVERAGED = re.compile(r"(?i:(?<![a-z])(ema|swa|avg|averaged?|shadow_params)(?![a-z]))|EMA|[a-z]Ema")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    network: Network
    #: The hash of the whole file.
    sha256: str
    #: The key that the weights stood under, such as "params_ema".
    wrapper: str | None = None

    @property
    def identity(self) -> str:
        """The file's hash with the weights' key, since one file can hold several sets."""
        return f"{self.sha256}#{self.wrapper}" if self.wrapper else self.sha256


def load(source: str | Path) -> Network:
    """The network of a checkpoint file or of a name in `BUILT_IN`, in FP32 and ready to evaluate.

    "FILE#KEY" names one of several sets of weights in a file.
    """
    return open_checkpoint(source).network


def open_checkpoint(source: str | Path) -> Checkpoint:
    if isinstance(source, str) and source in _PRIORS:
        return Checkpoint(_PRIORS[source]().eval(), hashlib.sha256(source.encode()).hexdigest())
    path = STARTER_PATH if source == STARTER else Path(source)
    key = None
    if not path.exists() and "#" in str(source):
        name, _, key = str(source).rpartition("#")
        path = Path(name)
    search = Search()
    try:
        groups = read_tensors(path)
        for name, tensors in groups.items():
            search.through(tensors, name)
        if not search.found:
            if search.misfits:
                raise max(search.misfits.values(), key=lambda misfit: misfit.likeness)
            keys = some(name for tensors in groups.values() for name in tensors)
            raise CheckpointError(f"is not a known network (its keys begin {keys})")
    except CheckpointError as error:
        known = ", ".join(sorted(network.name for network in NETWORKS))
        raise CheckpointError(f"{path} {error}. Known networks: {known}.") from error
    wrapper, network = _choose(path, groups, search, key)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    network.terms = terms_of(path, sha256)
    return Checkpoint(network, sha256, wrapper or None)


def recognised(module: torch.nn.Module) -> Network | None:
    """Our form of a module whose weights are those of one known network. Its code may still do something else."""
    search = Search()
    search.through(tidied(module.state_dict()), "")
    return next(iter(search.found.values())) if len(search.found) == 1 else None


def _choose(path: Path, groups: Mapping[str, Tensors], search: Search, key: str | None) -> tuple[str, Network]:
    """The network to take, and its key: the one that `key` names, or else the averaged one, or else the only one."""
    # Drop DataParallel's "module", which nobody would give as part of a key.
    found = {re.sub(r"(^|\.)module(\.module)*$", "", name): network for name, network in search.found.items()}

    def averaging(name: str) -> int:
        """Scores the signs that these weights are averaged. An EMA wrapper's "online_model" holds the raw ones."""
        return len(_AVERAGED.findall(name)) + ("n_averaged" in groups.get(name, ())) - 2 * ("online" in name)

    if key is not None:
        chosen = [key] if key in found else [name for name in found if name.startswith(f"{key}.")]
        if not chosen:
            raise CheckpointError(
                f"{path} has no network under {key!r}; it has one under {', '.join(map(repr, found))}"
            )
    else:
        chosen = [name for name in found if averaging(name) == max(map(averaging, found))]
    if not all(_are_equal(found[chosen[0]], found[name]) for name in chosen[1:]):
        raise CheckpointError(
            f"{path} holds different weights under {' and '.join(map(repr, chosen))}. Choose with --checkpoint-key, or "
            f"write the key after the file's name: {path}#{chosen[0]}"
        )
    if key is None and averaging(chosen[0]) > 0:
        logger.info(f"{path}: taking the averaged weights, under {chosen[0]!r}")
    elif key is None:
        unread = next(filter(_AVERAGED.search, [*search.misfits, *groups]), None)
        if unread:
            logger.warning(
                f"{path}: taking the raw weights, since the averaged ones under {unread!r} are not all there"
            )
    return chosen[0], found[chosen[0]]


def _are_equal(first: Network, second: Network) -> bool:
    return first.config == second.config and all(map(torch.equal, first.parameters(), second.parameters()))


def serialise(network: Network, notes: Mapping[str, str] | None = None, dtype: torch.dtype = torch.float32) -> bytes:
    """A safetensors file that `load` reads. The settings in its metadata are for people: `load` trusts the shapes."""
    import safetensors.torch

    tensors = {key: value.to("cpu", dtype).contiguous() for key, value in network.state_dict().items()}
    settings = json.dumps(dataclasses.asdict(network.config))
    terms = {"terms": network.terms} if network.terms else {}
    return safetensors.torch.save(tensors, {"network": network.name, "config": settings, **terms, **(notes or {})})
