"""Opening what a benchmark measures: a model, a bundle, or a bundle with the model that it was built from."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Literal

import onnx_ir as ir
import torch
from pydantic import TypeAdapter
from torch import nn

import networks
from export.request.request import DEFAULT_SIZE
from export.sources.conventions import CONVENTIONS, Conventions
from export.sources.source import Source, open_source
from export.sources.work_size import AtWorkSize
from runtime.bundle.choices import EXACT, Lowering
from runtime.bundle.folder import Bundle, is_bundle
from runtime.bundle.manifest import Graph, Manifest
from runtime.cache import cache_folder
from runtime.errors import BundleError
from runtime.files import write_whole
from runtime.frames import Size


@dataclass(frozen=True)
class Subject:
    #: What tables call it.
    label: str
    #: The model as the user named it, from which another process can open it again. A bundle alone has none.
    given: str = ""
    source: Source | None = None
    bundle: Bundle | None = None
    work_size: Size | None = None
    #: Its bundle's lowering.
    lowering: Lowering | None = None

    @property
    def model(self) -> Source:
        assert self.source is not None, f"{self.label} is a bundle with no checkpoint"
        return self.source

    @property
    def identity(self) -> str:
        """Stands for the weights, in caches."""
        return self.model.identity or self.model.sha256

    @property
    def whole(self) -> nn.Module:
        """The network at the frame's own size, whatever the work size."""
        return self.model.network

    def at(self, size: Size) -> nn.Module:
        """The network as it is deployed for frames of this size."""
        return AtWorkSize(self.whole, self.work_size, [size]) if self.work_size else self.whole

    def sizes(self, asked: Sequence[Size] | None) -> list[Size]:
        """Those asked for, else its bundle's, else the default."""
        own = [graph.size for graph in self.bundle.manifest.graphs] if self.bundle else [DEFAULT_SIZE]
        return list(dict.fromkeys(asked or own))


def open_subjects(
    givens: Sequence[str],
    checkpoints: Sequence[str] = (),
    work_size: Size | None = None,
    takes: Literal["models", "bundles", "both"] = "models",
) -> list[Subject]:
    """`checkpoints` are what the bundles were built from: one for all, one for each, or none."""
    if takes == "bundles":
        givens = [str(Bundle(path).path.absolute()) for path in givens]
    bundles = [given for given in givens if takes != "models" and _names_a_bundle(given)]
    if checkpoints and not bundles:
        raise BundleError(f"--checkpoint goes with a bundle, and {givens[0]} is not one")
    if len(checkpoints) not in (0, 1, len(bundles)):
        raise BundleError(f"{len(checkpoints)} checkpoints for {len(bundles)} bundles: give one for all, or one each")
    if work_size and bundles:
        raise BundleError("a bundle has its own work size; --work-size goes with a checkpoint")
    built_from = dict(zip(bundles, cycle(checkpoints)))
    subjects = []
    for given, label in labels_apart(givens).items():
        if given in built_from:
            subject = open_subject(built_from[given], Bundle(given))
        elif given in bundles:
            subject = Subject(label, bundle=Bundle(given))
        else:
            subject = open_subject(given)
        subjects.append(replace(subject, label=label, work_size=work_size or subject.work_size))
    return subjects


def open_subject(given: str, bundle: Bundle | None = None) -> Subject:
    """One model. With its bundle, it has that bundle's conventions, work size and lowering."""
    label = labels_apart([given])[given]
    if bundle is None:
        return Subject(label, given, open_source(checkpoint_of(given), Conventions()))
    manifest = bundle.manifest
    metadata: dict[str, str] = {}
    for graph in manifest.graphs:
        metadata.update(ir.load(bundle.file(graph.onnx)).metadata_props)
    needs_key = manifest.checkpoint_key and "#" not in given
    checkpoint = f"{given}#{manifest.checkpoint_key}" if needs_key else checkpoint_of(given)
    source = open_source(checkpoint, TypeAdapter(Conventions).validate_json(metadata.get(CONVENTIONS, "{}")))
    if source.sha256 != manifest.checkpoint_sha256:
        raise BundleError(f"{bundle.path} was not built from {given}")
    work_size = Size(manifest.work_size.width, manifest.work_size.height) if manifest.work_size else None
    lowering = manifest.lowering or _lowering_before_format_3(manifest, metadata)
    return Subject(label, given, source, bundle, work_size, lowering)


def _lowering_before_format_3(manifest: Manifest, graph_metadata: Mapping[str, str]) -> Lowering:
    """The first release had only the thorough samples, and did not name them."""
    samples = graph_metadata.get("fairweather.sampling", "thorough") if manifest.sort == "sampled" else None
    return EXACT.but(samples=samples, shuffles_ties="fairweather.shuffles_ties" in graph_metadata)


def _names_a_bundle(given: str) -> bool:
    """A network's name means that network, even beside a bundle of that name."""
    return given not in (*networks.BUILT_IN, *networks.PRESETS) and is_bundle(given)


def checkpoint_of(name: str) -> str | Path:
    """For a network's name, a checkpoint of that network with seeded weights. Any other name is returned as it is."""
    if name not in networks.PRESETS:
        return name
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = networks.PRESETS[name]()
    content = io.BytesIO()
    torch.save(network.state_dict(), content)
    path = cache_folder("untrained") / f"{name}.pth"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content.getvalue())
    return path


def labels_apart(givens: Iterable[str]) -> dict[str, str]:
    """Each model's name, with as many of its folders as tell it from the others."""
    paths = {given: Path(given).absolute().parts for given in givens}
    paths |= {name: (name,) for name in networks.BUILT_IN if name in paths}
    paths |= {name: (f"{name} (random weights)",) for name in networks.PRESETS if name in paths}

    def label(given: str) -> str:
        others = [parts for name, parts in paths.items() if name != given]
        for length in range(1, len(paths[given]) + 1):
            ending = paths[given][-length:]
            if all(other[-length:] != ending for other in others):
                return str(Path(*ending))
        return str(Path(given))

    return {given: label(given) for given in paths}


def graph_file(bundle: Bundle, graphs: Sequence[Graph], size: Size) -> Path:
    """The ONNX file for this size among a bundle's graphs. It and its weights are checked against their hashes."""
    by_size = {graph.size: graph for graph in graphs}
    if size not in by_size:
        raise BundleError(f"{bundle.path} has {', '.join(map(str, by_size))}, not {size}")
    bundle.file(bundle.manifest.weights)
    return bundle.file(by_size[size].onnx)
