"""Writing what a build found: the graphs, the goldens, the plan and the manifest."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from calibration.int8.findings import FINDINGS
from calibration.layers import share_of_arithmetic
from export.candidates.stages import Cases, Passed
from export.parity.gate import ROOM_DEVICE, Case
from export.parity.reference import explained
from export.passes.classic_rules import tensorrt_faults
from export.request.job import Job
from export.writing.graph_files import WEIGHTS, graph_file, save_graphs
from networks import restore_frame
from runtime.bundle.choices import Sort
from runtime.bundle.folder import PLAN, write_manifest
from runtime.bundle.goldens import save_goldens
from runtime.bundle.manifest import FORMAT_VERSION, Candidate, Golden, Graph, Manifest, Proof, WorkCost, WorkSize
from runtime.bundle.parity import psnr
from runtime.errors import ModelError
from runtime.files import sha256_of
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")

_FAULTS_KEPT = 5


def write_records(
    folder: Path,
    job: Job,
    candidates: Mapping[str, Passed],
    cases: Cases,
    passed_over: Mapping[Sort, str],
) -> None:
    """The first candidate is the fastest."""
    (first, fastest), work = next(iter(candidates.items())), job.request.work_size
    files = {
        (name, size): graph_file(size, None if name == first else name) for name in candidates for size in job.sizes
    }
    save_graphs({file: candidates[name].graphs[size] for (name, size), file in files.items()}, folder)
    for size, found in cases.items():
        save_goldens(folder / _goldens_file(size), [(x.camera_frame, x.reference) for x in found if x.is_stored])
    own, *fallbacks = (
        Candidate(
            name=name,
            precision=passed.precision,
            lowering=passed.lowering,
            graphs=[_graph(size, files[name, size], cases[size], passed.goldens[size]) for size in job.sizes],
        )
        for name, passed in candidates.items()
    )
    share = None
    if fastest.plan:
        (folder / PLAN).write_text(fastest.plan.to_text())
        share = round(share_of_arithmetic(fastest.lowered.models[job.sizes[0]], fastest.plan.named("int8")), 4) or None
    if fastest.findings:
        (folder / FINDINGS).write_text(fastest.findings.model_dump_json(indent=1))
    scale, *others = {len(found[0].reference) // size.height for size, found in cases.items()}
    if others:
        raise ModelError("the model enlarges these sizes by different factors; build a bundle for each")
    manifest = Manifest(
        format=FORMAT_VERSION,
        network=job.source.name,
        checkpoint_sha256=job.source.sha256,
        checkpoint_key=job.source.wrapper,
        terms=job.source.terms,
        request_sha256=job.sha256(),
        target=job.request.target,
        precision=fastest.precision,
        sort=fastest.lowering.sort,
        lowering=fastest.lowering,
        passed_over=dict(passed_over),
        max_loss=job.max_loss,
        int8_share=share,
        formats=job.request.formats,
        scale=scale,
        work_size=WorkSize(**work._asdict(), costs=list(_work_costs(job, cases))) if work else None,
        weights=WEIGHTS,
        graphs=own.graphs,
        fallbacks=fallbacks,
        tensorrt_faults=[fault for graph in fastest.graphs.values() for fault in tensorrt_faults(graph)][:_FAULTS_KEPT],
        files={path.name: sha256_of(path) for path in sorted(folder.iterdir())},
    )
    write_manifest(folder, manifest)


def _goldens_file(size: Size) -> str:
    return f"{size}.goldens.npz"


def _graph(size: Size, file: str, cases: Sequence[Case], goldens: Sequence[Golden]) -> Graph:
    emulated = sum(golden.emulated is not None for golden in goldens)
    return Graph(
        **size._asdict(),
        onnx=file,
        goldens_file=_goldens_file(size),
        goldens=[golden for golden, case in zip(goldens, cases, strict=True) if case.is_stored],
        private_frames=[golden for golden, case in zip(goldens, cases, strict=True) if not case.is_stored],
        proof=Proof(
            frames=len(goldens),
            own_frames=sum(case.is_own for case in cases),
            blind_frames=sum(golden.blind for golden in goldens),
            emulated_device=str(ROOM_DEVICE) if emulated else None,
            emulated_frames=emulated,
        ),
    )


def _work_costs(job: Job, cases: Mapping[Size, Sequence[Case]]) -> Iterator[WorkCost]:
    ordinary = [case for found in cases.values() for case in found if not case.scene.hard]
    ordinary = [case for case in ordinary if case.is_own] or ordinary
    for case in tqdm(ordinary, desc="What the work size costs", unit="frame"):
        try:
            with explained(case.scene.frame):
                whole, clean = restore_frame(job.source.network, case.scene.frame), case.scene.clean
        except (ModelError, MemoryError) as error:
            logger.warning(f"The work size's cost is not measured, since the model does not run at full size: {error}")
            return
        change = None if clean is None else round(psnr(case.reference, clean) - psnr(whole, clean), 3)
        apart = round(psnr(case.reference, whole), 3)
        yield WorkCost(frame=case.scene.name, size=str(case.size), psnr=apart, psnr_change=change)
