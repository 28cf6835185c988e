"""What a benchmark measures: a checkpoint, an ONNX file, or a network's name with random weights; and its bundle."""

from __future__ import annotations

import argparse
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import torch
from pydantic import TypeAdapter
from torch import nn

import networks
from export.sources.conventions import CONVENTIONS, Conventions
from export.sources.source import open_source
from export.sources.work_size import AtWorkSize
from runtime.bundle.choices import EXACT, Lowering
from runtime.bundle.folder import Bundle, is_bundle
from runtime.bundle.manifest import Manifest
from runtime.errors import BundleError
from runtime.files import cache_folder, write_whole
from runtime.frames import Size


@dataclass(frozen=True)
class Subject:
    #: As the user gave it. Another process can open the subject again from this.
    given: str
    name: str
    whole: nn.Module
    #: Stands for the weights, in caches.
    identity: str
    work_size: Size | None = None
    is_onnx_file: bool = False
    #: That of its bundle, if it has one.
    lowering: Lowering | None = None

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
    """With a bundle, the model as that bundle has it: its conventions, its work size and its lowering."""
    graphs = bundle.manifest.graphs if bundle else []
    recorded = {k: v for graph in graphs if bundle for k, v in ir.load(bundle.file(graph.onnx)).metadata_props.items()}
    source = open_source(checkpoint_of(given), TypeAdapter(Conventions).validate_json(recorded.get(CONVENTIONS, "{}")))
    if bundle and source.sha256 != bundle.manifest.checkpoint_sha256:
        raise BundleError(f"{bundle.path} was not built from {given}")
    if bundle and (work := bundle.manifest.work_size):
        work_size = Size(work.width, work.height)
    lowering = bundle.manifest.lowering or _lowering_before_format_3(bundle.manifest, recorded) if bundle else None
    identity = source.identity or source.sha256
    return Subject(given, source.name, source.network, identity, work_size, source.is_onnx_file, lowering)


def _lowering_before_format_3(manifest: Manifest, graph_metadata: Mapping[str, str]) -> Lowering:
    """The first release had only the thorough samples, and did not name them."""
    samples = graph_metadata.get("fairweather.sampling", "thorough") if manifest.sort == "sampled" else None
    return EXACT.but(samples=samples, shuffles_ties="fairweather.shuffles_ties" in graph_metadata)


def names_a_bundle(given: str) -> bool:
    """A network's name means that network, even beside a bundle of that name."""
    return given not in (*networks.BUILT_IN, *networks.PRESETS) and is_bundle(given)


def open_arguments(args: argparse.Namespace) -> tuple[Subject | None, Bundle | None]:
    """Those of `add_source_arguments`. There is at least one of the two."""
    has_bundle = names_a_bundle(args.source)
    if args.checkpoint and not has_bundle:
        raise BundleError(f"--checkpoint goes with a bundle, and {args.source} is not one")
    if args.work_size and has_bundle:
        raise BundleError("a bundle has its own work size; --work-size goes with a checkpoint")
    bundle, given = (Bundle(args.source), args.checkpoint) if has_bundle else (None, args.source)
    return open_subject(given, bundle, args.work_size) if given else None, bundle
