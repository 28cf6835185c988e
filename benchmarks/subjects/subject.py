"""What a benchmark measures: a checkpoint, an ONNX file, or a network's name with random weights; and its bundle."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir
import torch
from pydantic import TypeAdapter
from torch import nn

import networks
from export.request.request import DEFAULT_SIZE
from export.sources.conventions import CONVENTIONS, Conventions
from export.sources.source import open_source
from export.sources.work_size import AtWorkSize
from runtime.bundle.choices import EXACT, Lowering
from runtime.bundle.folder import Bundle, is_bundle
from runtime.bundle.manifest import Manifest
from runtime.cache import cache_folder
from runtime.errors import BundleError
from runtime.files import write_whole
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
    #: What tables call it.
    label: str = ""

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


def labels_apart(givens: Iterable[str]) -> dict[str, str]:
    """Each model's name, with as many of its folders as tell it from the others."""
    parts = {given: Path(given).absolute().parts for given in givens}
    parts |= {name: (name,) for name in networks.BUILT_IN if name in parts}
    parts |= {name: (f"{name} (random weights)",) for name in networks.PRESETS if name in parts}

    def label(given: str) -> str:
        own, others = parts[given], [path for name, path in parts.items() if name != given]
        ends = (own[-n:] for n in range(1, len(own) + 1) if all(other[-n:] != own[-n:] for other in others))
        return str(Path(*next(ends, (given,))))

    return {given: label(given) for given in parts}


def open_subjects(givens: Iterable[str]) -> list[Subject]:
    return [replace(open_subject(given), label=label) for given, label in labels_apart(givens).items()]


def open_subject(given: str, bundle: Bundle | None = None, work_size: Size | None = None) -> Subject:
    """With a bundle, the model as that bundle has it: its conventions, its work size and its lowering."""
    graphs = bundle.manifest.graphs if bundle else []
    recorded = {k: v for graph in graphs if bundle for k, v in ir.load(bundle.file(graph.onnx)).metadata_props.items()}
    key = bundle and "#" not in given and bundle.manifest.checkpoint_key
    source = open_source(
        f"{given}#{key}" if key else checkpoint_of(given),
        TypeAdapter(Conventions).validate_json(recorded.get(CONVENTIONS, "{}")),
    )
    if bundle and source.sha256 != bundle.manifest.checkpoint_sha256:
        raise BundleError(f"{bundle.path} was not built from {given}")
    if bundle and (work := bundle.manifest.work_size):
        work_size = Size(work.width, work.height)
    lowering = bundle.manifest.lowering or _lowering_before_format_3(bundle.manifest, recorded) if bundle else None
    identity = source.identity or source.sha256
    label = labels_apart([given])[given]
    return Subject(given, source.name, source.network, identity, work_size, source.is_onnx_file, lowering, label)


def _lowering_before_format_3(manifest: Manifest, graph_metadata: Mapping[str, str]) -> Lowering:
    """The first release had only the thorough samples, and did not name them."""
    samples = graph_metadata.get("fairweather.sampling", "thorough") if manifest.sort == "sampled" else None
    return EXACT.but(samples=samples, shuffles_ties="fairweather.shuffles_ties" in graph_metadata)


def names_a_bundle(given: str) -> bool:
    """A network's name means that network, even beside a bundle of that name."""
    return given not in (*networks.BUILT_IN, *networks.PRESETS) and is_bundle(given)


class Entry(NamedTuple):
    """A model, a bundle, or a bundle with the model that it was built from."""

    label: str
    subject: Subject | None
    bundle: Bundle | None

    def sizes(self, given: Sequence[Size] | None) -> list[Size]:
        own = [graph.size for graph in self.bundle.manifest.graphs] if self.bundle else [DEFAULT_SIZE]
        return list(dict.fromkeys(given or own))


def open_entries(sources: Sequence[str], checkpoints: Sequence[str] = (), work_size: Size | None = None) -> list[Entry]:
    """There is one checkpoint for all the bundles among the sources, one for each, or none."""
    bundles = list(filter(names_a_bundle, sources))
    if checkpoints and not bundles:
        raise BundleError(f"--checkpoint goes with a bundle, and {sources[0]} is not one")
    if len(checkpoints) not in (0, 1, len(bundles)):
        raise BundleError(f"{len(checkpoints)} checkpoints for {len(bundles)} bundles: give one for all, or one each")
    if work_size and bundles:
        raise BundleError("a bundle has its own work size; --work-size goes with a checkpoint")
    built_from, entries = dict(zip(bundles, cycle(checkpoints))), []
    for source, label in labels_apart(sources).items():
        bundle, given = (Bundle(source), built_from.get(source)) if source in bundles else (None, source)
        subject = replace(open_subject(given, bundle, work_size), label=label) if given else None
        entries.append(Entry(label, subject, bundle))
    return entries


def open_bundles(paths: Sequence[str], checkpoints: Sequence[str]) -> list[tuple[str, Subject | None, Bundle]]:
    """Entries that must all be bundles."""
    entries = open_entries([str(Bundle(path).path.absolute()) for path in paths], checkpoints)
    return [(label, subject, bundle) for label, subject, bundle in entries if bundle]
