"""From a checkpoint to a verified bundle."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from calibration.budget import Int8Budget
from calibration.findings import FINDINGS
from calibration.layers import share_of_work
from calibration.placement import boundaries, placement_faults
from calibration.plan import Plan, check_plan
from calibration.quantise import apply_plan
from export import gate, planning
from export.classic_rules import classic_faults
from export.engines import add_engines
from export.frame_io import take_frames
from export.graph_files import WEIGHTS, load_graph, save_graphs
from export.job import Job, prepare, source_sha256
from export.network_graph import network_graph
from export.reference import Reference
from export.request import Request
from export.sampled_attention import is_sampled
from export.staging import exclusive, existing_bundle, staged
from runtime.bundle import PLAN, Bundle, write_manifest
from runtime.errors import BackendError, NonFiniteError, ParityError
from runtime.files import sha256_of
from runtime.goldens import save_goldens
from runtime.manifest import FORMAT_VERSION, Golden, Graph, Lowering, Manifest
from runtime.sizes import Size

logger = logging.getLogger("fairweather.export")

Models = Mapping[Size, ir.Model]
_NO_BUNDLE = "No bundle was written"


@dataclass
class Built:
    bundle: Bundle
    #: Spent in each stage: reference, export, precision, gate and engine.
    seconds: dict[str, float] = field(default_factory=dict)


def build(request: Request) -> Built:
    """Writes the bundle whole, or raises and leaves `request.out` as it was."""
    job = prepare(request)
    old = existing_bundle(request.out)
    if old and old.manifest.request_sha256 == job.sha256() and all(map(old.is_intact, old.manifest.files)):
        logger.info(f"Nothing has changed: {request.out} keeps its graphs")
        if job.toolchain:
            with exclusive(request.out):
                add_engines(request.out, job.toolchain)
        return Built(Bundle(request.out))
    with staged(request.out) as folder:
        builder = _Builder(job, folder)
        builder.write_bundle()
    return Built(Bundle(request.out), builder.seconds)


@dataclass(frozen=True)
class _Passed:
    """FP32 graphs, and the plan under which they passed the gate. Those graphs are the ones now in the folder."""

    lowering: Lowering
    models: Models
    plan: Plan | None
    goldens: dict[Size, list[Golden]]


class _Builder:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder, self.formats = job, folder, job.request.formats
        code = source_sha256("networks", "export/reference.py", "runtime/parity.py")
        self.reference = Reference(job.checkpoint.network, job.checkpoint.sha256 + code)
        self.seconds: dict[str, float] = {}
        self.cases: dict[Size, list[gate.Case]] = {}

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start

    def write_bundle(self) -> None:
        job = self.job
        with self._timed("reference"):
            for size in job.sizes:
                scenes = gate.gate_scenes(job.ordinary_scenes(size), job.request.gate_frames)
                self.cases[size] = gate.prepare_cases(scenes, self.reference, self.formats)
        # INT8 starts from a graph that passed in FP16, so that its budget never hides a lowering's fault.
        passed = self._pass_in_float()
        if job.precision == "int8":
            passed = self._pass_in_int8(passed)
        self._write_manifest(passed)
        if job.toolchain:
            with self._timed("engine"):
                add_engines(self.folder, job.toolchain)

    def _pass_in_float(self) -> _Passed:
        asked = self.job.request.sort
        lowering: Lowering = "exact" if asked == "exact" else "sampled"
        if any(map(gate.is_blind, self.cases.values())):
            lowering = "sampled" if asked == "sampled" else "exact"
            logger.warning(
                f"PyTorch is under {gate.BLIND_BELOW_DB:.0f} dB from itself on an ordinary frame, "
                f"so the gate cannot see much. Taking the {lowering} lowering"
            )
        while True:
            models = {size: self._export(size, lowering) for size in self.job.sizes}
            if lowering == "sampled" and not any(map(is_sampled, models.values())):
                logger.info("No sort is long enough to gain from sampling, so the lowering is exact")
                lowering = "exact"
            plan = self._float_plan(models)
            try:
                return _Passed(lowering, models, plan, self._gate(models, plan, self.cases))
            except ParityError as error:
                if lowering == "exact" or asked != "auto":
                    way_out = "--sort exact" if lowering == "sampled" else "--precision fp32" if plan else ""
                    raise ParityError(
                        f"the {lowering} graph fails the parity gate: {error}. {_NO_BUNDLE}"
                        + (way_out and f"; {way_out} may pass")
                    ) from error
                logger.warning(f"The sampled lowering fails the gate: {error}. Taking the exact lowering")
                lowering = "exact"

    def _export(self, size: Size, lowering: Lowering) -> ir.Model:
        logger.info(f"Exporting {size}")
        with self._timed("export"):
            return network_graph(self.job.checkpoint.network, lowering, size)

    def _float_plan(self, models: Models) -> Plan | None:
        if self.job.plan:
            check_plan(self.job.plan, list(models.values()))
            return self.job.plan.with_int8(())
        if self.job.precision == "fp32":
            return None
        with self._timed("precision"):
            return planning.half_plan(models, planning.find_overflow(self.job, models, self.cases))

    def _pass_in_int8(self, half: _Passed) -> _Passed:
        job, models = self.job, half.models
        assert half.plan is not None
        if job.plan:
            try:
                return replace(half, plan=job.plan, goldens=self._gate_int8(models, job.plan))
            except ParityError as error:
                raise ParityError(f"{job.request.plan} fails the parity gate: {error}. {_NO_BUNDLE}") from error

        with self._timed("precision"):
            export = partial(self._export, lowering=half.lowering)
            search = planning.search_int8(job, models, export, self.reference, half.plan)
        verdict = ""
        for plan in search.plans():
            try:
                goldens = self._gate_int8(models, plan)
            except ParityError as error:
                logger.warning(f"That plan fails the gate: {error}. Trying less INT8")
                verdict = f", and the last plan failed the gate: {error}"
                continue
            findings = search.findings(plan, boundaries(ir.load(self.folder / _graph_file(job.sizes[0]))))
            (self.folder / FINDINGS).write_text(findings.model_dump_json(indent=1))
            return replace(half, plan=plan, goldens=goldens)
        raise ParityError(
            f"no INT8 plan meets --max-loss {job.max_loss}: the best lost {search.least_loss():.3f} dB on the "
            f"calibration frames{verdict}. Raise it, or build in FP16. {_NO_BUNDLE}"
        )

    def _gate_int8(self, models: Models, plan: Plan) -> dict[Size, list[Golden]]:
        assert self.job.max_loss is not None
        budget, with_truth = Int8Budget(self.job.max_loss), self.job.has_truth
        cases = {size: gate.with_int8_budget(found, budget, with_truth) for size, found in self.cases.items()}
        goldens = self._gate(models, plan, cases)
        if with_truth:
            for found in goldens.values():
                gate.check_fall_in_psnr(found, budget)
        return goldens

    def _gate(
        self, models: Models, plan: Plan | None, cases: Mapping[Size, list[gate.Case]]
    ) -> dict[Size, list[Golden]]:
        """Writes the graphs, and judges them as they are read back."""
        with self._timed("export"):
            graphs = {
                _graph_file(size): take_frames(apply_plan(model, plan) if plan else model, self.formats)
                for size, model in models.items()
            }
            if faults := [
                fault for graph in graphs.values() for fault in classic_faults(graph) + placement_faults(graph)
            ]:
                raise BackendError(f"TensorRT would refuse this graph, or run it badly: {'; '.join(faults[:5])}")
            save_graphs(graphs, self.folder)
        try:
            with self._timed("gate"):
                return {
                    size: gate.judge_graph(load_graph(self.folder / _graph_file(size)), cases[size], self.formats)
                    for size in models
                }
        except (NonFiniteError, ParityError) as error:
            causes = planning.unmended_overflow(self.job, models, cases) if self.job.plan else ""
            raise ParityError(f"{error}{causes}") from error

    def _write_manifest(self, passed: _Passed) -> None:
        job, graphs = self.job, []
        for size, cases in self.cases.items():
            goldens_file = f"{size}.goldens.npz"
            save_goldens(self.folder / goldens_file, [(case.camera_frame, case.reference) for case in cases])
            goldens, onnx = passed.goldens[size], _graph_file(size)
            graphs.append(
                Graph(width=size.width, height=size.height, onnx=onnx, goldens_file=goldens_file, goldens=goldens)
            )
        share = None
        if passed.plan:
            (self.folder / PLAN).write_text(passed.plan.to_text())
            share = round(share_of_work(passed.models[job.sizes[0]], passed.plan.named("int8")), 4) or None
        manifest = Manifest(
            format=FORMAT_VERSION,
            network=job.checkpoint.network.name,
            checkpoint_sha256=job.checkpoint.sha256,
            checkpoint_key=job.checkpoint.wrapper,
            request_sha256=job.sha256(),
            target=job.request.target,
            precision=job.precision,
            sort=passed.lowering,
            max_loss=job.max_loss,
            int8_share=share,
            formats=self.formats,
            weights=WEIGHTS,
            graphs=graphs,
            files={path.name: sha256_of(path) for path in sorted(self.folder.iterdir())},
        )
        write_manifest(self.folder, manifest)


def _graph_file(size: Size) -> str:
    return f"{size}.onnx"
