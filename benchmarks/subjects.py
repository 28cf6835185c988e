"""What a benchmark measures: a checkpoint, an ONNX file, or a network's name with random weights; and its bundle."""

from __future__ import annotations

import argparse
import io
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import torch
from pydantic import TypeAdapter
from torch import nn

import networks
from export.conventions import CONVENTIONS, Conventions
from export.network_graph import SHUFFLES_TIES, sampling_of
from export.own_models import open_source
from export.sampling import THOROUGH, Sampling
from export.work_size import AtWorkSize
from runtime.bundle import Bundle
from runtime.errors import BundleError
from runtime.files import cache_folder, write_whole
from runtime.sizes import Size


@dataclass(frozen=True)
class Subject:
    #: As the user gave it. Another process can open the subject again from this.
    given: str
    name: str
    whole: nn.Module
    #: Stands for the weights, in caches.
    identity: str
    work_size: Size | None = None
    shuffles_ties: bool = False

    @property
    def label(self) -> str:
        if self.given in networks.PRESETS:
            return f"{self.given} (random weights)"
        return Path(self.given).name

    def at(self, size: Size) -> nn.Module:
        """The network as it is deployed for frames of this size."""
        return AtWorkSize(self.whole, self.work_size, [size]) if self.work_size else self.whole


def checkpoint_of(name: str) -> str | Path:
    """A network's name stands for that network with seeded weights."""
    if name not in networks.PRESETS:
        return name
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = networks.PRESETS[name]()
    (path := cache_folder("untrained") / f"{name}.pth").parent.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), content := io.BytesIO())
    write_whole(path, content.getvalue())
    return path


def open_subject(given: str, bundle: Bundle | None = None, work_size: Size | None = None) -> Subject:
    recorded = ir.load(bundle.file(bundle.manifest.graphs[0].onnx)).metadata_props if bundle else {}
    source = open_source(checkpoint_of(given), TypeAdapter(Conventions).validate_json(recorded.get(CONVENTIONS, "{}")))
    if bundle and source.sha256 != bundle.manifest.checkpoint_sha256:
        raise BundleError(f"{bundle.path} was not built from {given}")
    if bundle and (work := bundle.manifest.work_size):
        work_size = Size(work.width, work.height)
    return Subject(
        given, source.name, source.network, source.identity or source.sha256, work_size, SHUFFLES_TIES in recorded
    )


def open_arguments(args: argparse.Namespace) -> tuple[Subject | None, Bundle | None]:
    """Those of `add_source_arguments`. There is at least one of the two."""
    is_bundle = Path(args.source).is_dir() and args.source not in (networks.STARTER, *networks.PRESETS)
    if args.checkpoint and not is_bundle:
        raise BundleError(f"--checkpoint goes with a bundle, and {args.source} is not one")
    if args.work_size and is_bundle:
        raise BundleError("a bundle has its own work size; --work-size goes with a checkpoint")
    bundle, given = (Bundle(args.source), args.checkpoint) if is_bundle else (None, args.source)
    return open_subject(given, bundle, args.work_size) if given else None, bundle


def bundle_sampling(bundle: Bundle) -> Sampling | None:
    if bundle.manifest.sort == "exact":
        return None
    found = (sampling_of(ir.load(bundle.file(graph.onnx))) for graph in bundle.manifest.graphs)
    return next(filter(None, found), THOROUGH)
