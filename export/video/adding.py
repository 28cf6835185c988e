"""Adding the field's graphs to a bundle, with their goldens and with how well they suit its model."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from export.video.step_graphs import step_graph
from export.video.suitability import Clip, Sample, explained_shares, largest_jump, panned_clip
from networks.checkpoints import STARTER_PATH
from networks.terms import EARLIER_STARTERS
from runtime.backends.field_runner import run_on_golden
from runtime.backends.onnx_backend import OnnxRunner, OnnxStep, open_graph
from runtime.bundle.field_steps import STEPS, Layout, StepName, step_file, step_goldens_file
from runtime.bundle.folder import MANIFEST, Bundle, write_manifest
from runtime.bundle.goldens import load_goldens
from runtime.bundle.manifest import Graph, Video
from runtime.errors import BundleError
from runtime.files import copy_permissions, sha256_of, write_whole

#: The starter judges each frame afresh, and its brightness can jump by 30 levels. This spreads that over 30 frames.
STARTER_SMOOTH = 1.0


def add_field(path: Path, own_samples: Sequence[Sample] = (), own_clip: Clip | None = None) -> None:
    """The user's frames, at the bundle's first size, take the goldens' place as evidence. The manifest comes last."""
    bundle = Bundle(path)
    manifest, first = bundle.manifest, bundle.manifest.graphs[0]
    layout = Layout(manifest.formats, first.size, manifest.scale)
    contents: dict[str, bytes] = {}
    steps = [_add_steps(bundle, graph, contents) for graph in manifest.graphs]

    samples = own_samples or _ordinary_goldens(bundle, first)
    explained, by_frame = explained_shares(samples, layout, steps[0])
    clip = own_clip or panned_clip(samples, layout)
    bundle.file(manifest.weights)
    jump = largest_jump(clip, manifest.formats, OnnxRunner(open_graph(bundle.file(first.onnx), None)))
    is_starter = manifest.checkpoint_sha256 in (sha256_of(STARTER_PATH), *EARLIER_STARTERS)
    video = Video(
        smooth=STARTER_SMOOTH if is_starter else 0,
        explained=explained,
        explained_by_frame=by_frame,
        jump=jump,
        clip=clip.description,
    )

    for name, content in contents.items():
        if name not in manifest.files and (path / name).exists() and (path / name).read_bytes() != content:
            raise BundleError(f"{path / name} is not part of the bundle, and the field needs its name; move it away")
    for name, content in contents.items():
        write_whole(path / name, content)
        copy_permissions(path / MANIFEST, path / name)
    files = manifest.files | {name: sha256_of(path / name) for name in contents}
    write_manifest(path, manifest.model_copy(update={"video": video, "files": files}))


def _add_steps(bundle: Bundle, graph: Graph, contents: dict[str, bytes]) -> dict[StepName, OnnxStep]:
    """Puts this size's files in `contents`."""
    layout = Layout(bundle.manifest.formats, graph.size, bundle.manifest.scale)
    goldens, steps, expected = load_goldens(bundle, graph), {}, {}
    for name in STEPS:
        file = step_file(graph.size, name)
        contents[file] = ir.to_proto(step_graph(name, layout)).SerializeToString()
        steps[name] = OnnxStep(Path(file), name, content=contents[file])
        expected[name] = run_on_golden(steps[name], name, layout, goldens)
    archive = io.BytesIO()
    np.savez_compressed(archive, **expected)  # type: ignore[arg-type]
    contents[step_goldens_file(graph.size)] = archive.getvalue()
    return steps


def _ordinary_goldens(bundle: Bundle, graph: Graph) -> list[Sample]:
    goldens = zip(graph.goldens, *load_goldens(bundle, graph), strict=True)
    return [Sample(golden.name, frame, reference) for golden, frame, reference in goldens if not golden.hard]
