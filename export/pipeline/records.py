"""All that a bundle records beside its graphs: goldens, the plan and the manifest."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
from tqdm import tqdm

from calibration.layers import share_of_arithmetic
from calibration.plan import Plan
from export.parity.gate import Case
from export.parity.reference import explained
from export.pipeline.graph_files import WEIGHTS, graph_file
from export.pipeline.job import Job
from networks import restore_frame
from runtime.bundle.folder import PLAN, write_manifest
from runtime.bundle.goldens import save_goldens
from runtime.bundle.manifest import FORMAT_VERSION, Golden, Graph, Lowering, Manifest, WorkCost, WorkSize
from runtime.bundle.parity import psnr
from runtime.errors import ModelError
from runtime.files import sha256_of
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


def write_records(
    folder: Path,
    job: Job,
    models: Mapping[Size, ir.Model],
    lowering: Lowering,
    plan: Plan | None,
    cases: Mapping[Size, Sequence[Case]],
    goldens: Mapping[Size, list[Golden]],
) -> None:
    graphs, share, work = [], None, job.request.work_size
    for size in job.sizes:
        file = f"{size}.goldens.npz"
        save_goldens(folder / file, [(case.camera_frame, case.reference) for case in cases[size]])
        graphs.append(Graph(**size._asdict(), onnx=graph_file(size), goldens_file=file, goldens=goldens[size]))
    if plan:
        (folder / PLAN).write_text(plan.to_text())
        share = round(share_of_arithmetic(models[job.sizes[0]], plan.named("int8")), 4) or None
    scale, *others = {len(found[0].reference) // size.height for size, found in cases.items()}
    if others:
        raise ModelError("the model enlarges these sizes by different factors; build a bundle for each")
    manifest = Manifest(
        format=FORMAT_VERSION,
        network=job.source.name,
        checkpoint_sha256=job.source.sha256,
        checkpoint_key=job.source.wrapper,
        request_sha256=job.sha256(),
        target=job.request.target,
        precision=job.precision,
        sort=lowering.sort,
        lowering=lowering,
        max_loss=job.max_loss,
        int8_share=share,
        formats=job.request.formats,
        scale=scale,
        work_size=WorkSize(**work._asdict(), costs=list(_work_costs(job, cases))) if work else None,
        weights=WEIGHTS,
        graphs=graphs,
        files={path.name: sha256_of(path) for path in sorted(folder.iterdir())},
    )
    write_manifest(folder, manifest)


def _work_costs(job: Job, cases: Mapping[Size, Sequence[Case]]) -> Iterator[WorkCost]:
    ordinary = [case for found in cases.values() for case in found if not case.scene.hard]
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
