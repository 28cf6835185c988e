"""From a checkpoint to a verified bundle."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from calibration.int8.budget import Int8Budget
from calibration.int8.findings import FINDINGS
from calibration.int8.placement import boundaries, placement_faults
from calibration.plan import Plan, check_plan
from calibration.plan_upgrade import upgrade_plan
from export.engines.builder import add_engines
from export.forms.table import has_histogram_attention
from export.forms.tracing import NetworkGraph, network_graph
from export.parity import gate
from export.parity.divergence import first_divergence
from export.parity.reference import try_size
from export.passes.classic_rules import classic_faults
from export.passes.order import deployed_graph
from export.passes.take_frames import take_frames
from export.pipeline import planning
from export.pipeline.attempts import Attempt, Leeway, MoreFp32, describe_step, next_attempt
from export.pipeline.graph_files import graph_file, load_graph, save_graphs
from export.pipeline.job import Job, prepare
from export.pipeline.preflight import preflight
from export.pipeline.records import write_records
from export.pipeline.request import Request
from export.pipeline.staging import existing_bundle, staged
from export.sources.conventions import CONVENTIONS
from runtime.bundle.folder import Bundle, exclusive
from runtime.bundle.manifest import EXACT, LEAN, Golden, Lowering
from runtime.errors import BackendError, ModelError, ParityError
from runtime.frames import Size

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
class _Lowered:
    """The FP32 graphs of every size, in one lowering."""

    models: Models
    lowering: Lowering


@dataclass(frozen=True)
class _Passed:
    """Graphs, and the plan under which they passed the gate."""

    lowered: _Lowered
    plan: Plan | None
    goldens: dict[Size, list[Golden]]


class _Builder:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder, self.formats = job, folder, job.request.formats
        self.reference = job.reference()
        self.exports: dict[Lowering, _Lowered] = {}
        self.half_plans: dict[Lowering, Plan] = {}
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
        for size in job.sizes if job.source.is_users_own else ():
            try_size(job.network, size)
        # Export comes first, so that all that TensorRT would refuse is named before the long work.
        fastest = self._lowered(EXACT if job.request.sort == "exact" else LEAN)
        with self._timed("export"):
            for model in fastest.models.values():
                preflight(model, for_tensorrt=job.request.target != "cpu")
        with self._timed("reference"):
            for size in job.sizes:
                scenes = gate.gate_scenes(job.ordinary_scenes(size), job.request.gate_frames)
                self.cases[size] = gate.prepare_cases(scenes, self.reference, self.formats)
        first = self.cases[job.sizes[0]][0]
        if job.has_truth and first.scene.clean is None:
            raise ModelError("--ground-truth is for models whose result has the size of their input")
        if job.source.is_users_own and gate.is_implausible(first):
            logger.warning("The model's own result is flat or mostly clipped. Is --value-range right?")
        # INT8 starts from a graph that passed in FP16, so that its budget never hides a lowering's fault.
        passed = self._pass_in_float(fastest.lowering)
        if job.precision == "int8":
            passed = self._pass_in_int8(passed)
        write_records(
            self.folder, job, passed.lowered.models, passed.lowered.lowering, passed.plan, self.cases, passed.goldens
        )
        if job.toolchain:
            with self._timed("engine"):
                add_engines(self.folder, job.toolchain)

    def _export(self, lowering: Lowering, size: Size) -> NetworkGraph:
        logger.info(f"Exporting {size}")
        with self._timed("export"):
            graph = network_graph(self.job.network, lowering, size)
        graph.model.metadata_props[CONVENTIONS] = json.dumps(asdict(self.job.request.conventions))
        return graph

    def _lowered(self, lowering: Lowering) -> _Lowered:
        """Each lowering is exported once. Samples that no size has room for come out as the exact lowering."""
        if lowering not in self.exports:
            graphs = {size: self._export(lowering, size) for size in self.job.sizes}
            taken = next(
                (x.lowering for x in graphs.values() if x.lowering.samples), graphs[self.job.sizes[0]].lowering
            )
            self.exports[lowering] = self.exports[taken] = _Lowered(
                {size: x.model for size, x in graphs.items()}, taken
            )
        return self.exports[lowering]

    def _first_attempt(self, fastest: Lowering) -> Attempt:
        insists = self.job.request.sort == "sampled"
        if insists and not fastest.samples:
            logger.info("It has no histogram attention on a map large enough to sample, so the lowering is exact")
        if any(map(gate.is_blind, self.cases.values())):
            logger.warning(
                f"The reference is under {gate.BLIND_BELOW_DB:.0f} dB from itself on an ordinary frame, "
                f"so the gate cannot see much. Taking the {'sampled' if insists else 'exact'} lowering"
            )
            return Attempt(fastest if insists else EXACT)
        return Attempt(fastest)

    def _pass_in_float(self, fastest: Lowering) -> _Passed:
        """The first attempt that passes the gate."""
        job, attempt, suspect = self.job, self._first_attempt(fastest), None
        leeway = Leeway(
            shuffling_ties=has_histogram_attention(job.network),
            exact_sorts=job.request.sort != "sampled",
            more_fp32=job.precision != "fp32" and job.plan is None,
        )
        refusals: dict[str, gate.Refusal] = {}
        while True:
            lowered = self._lowered(attempt.lowering)
            attempt = replace(attempt, lowering=lowered.lowering)
            plan = self._float_plan(lowered, attempt.more_fp32, suspect)
            if (key := repr((lowered.lowering, plan))) not in refusals:
                try:
                    return _Passed(lowered, plan, self._gate(lowered.models, plan, self.cases))
                except gate.Refusal as error:
                    refusals[key] = error
            refusal, following = refusals[key], next_attempt(attempt, refusals[key], leeway)
            if following is None:
                way_out = "--sort exact" if lowered.lowering.samples else "--precision fp32" if plan else ""
                raise ParityError(
                    f"the {lowered.lowering.sort} graph fails the parity gate: {refusal}"
                    f"{self._diagnose(lowered.models, plan, refusal)[1]}. {_NO_BUNDLE}"
                    + (way_out and f"; {way_out} may pass")
                ) from refusal
            logger.warning(f"The gate fails: {refusal}. {describe_step(attempt, following)}")
            if following.more_fp32 == "suspect" != attempt.more_fp32:
                suspect = self._diagnose(lowered.models, plan, refusal)[0]
                logger.warning(f"Keeping {suspect} in FP32" if suspect else "No one block diverges")
            attempt = following

    def _diagnose(self, models: Models, plan: Plan | None, refusal: gate.Refusal) -> tuple[str | None, str]:
        """The first block that diverges, and a clause about it."""
        logger.info("Looking for the first block that diverges")
        model = models[refusal.case.size]
        found = first_divergence(self.job.network, model, plan, refusal.case.scene.frame)
        causes = planning.unmended_overflow(self.job, models, self.cases) if self.job.plan else ""
        if found is None:
            return None, f"{causes}. No one block diverges; the error builds up over many"
        error = f"by {found[1]:.1%} of its result" if found[1] < 1e3 else "without bound"
        return found[0], f"{causes}. The first block that diverges is {found[0]}, {error}"

    def _users_plan(self, models: Models) -> Plan:
        assert self.job.plan is not None
        check_plan(plan := upgrade_plan(self.job.plan, list(models.values())), list(models.values()))
        return plan

    def _float_plan(self, lowered: _Lowered, more_fp32: MoreFp32, suspect: str | None) -> Plan | None:
        if self.job.plan:
            return self._users_plan(lowered.models).with_int8(())
        if self.job.precision == "fp32":
            return None
        if lowered.lowering not in self.half_plans:
            with self._timed("precision"):
                overflow = planning.find_overflow(self.job, lowered.models, self.cases)
            self.half_plans[lowered.lowering] = planning.half_plan(lowered.models, overflow)
        plan, model = self.half_plans[lowered.lowering], lowered.models[self.job.sizes[0]]
        if isinstance(more_fp32, float):
            return planning.with_fp32_start(plan, model, more_fp32)
        return planning.with_fp32_block(plan, model, suspect) if more_fp32 == "suspect" and suspect else plan

    def _pass_in_int8(self, half: _Passed) -> _Passed:
        job, models = self.job, half.lowered.models
        assert half.plan is not None
        if job.plan:
            plan = self._users_plan(models)
            try:
                return replace(half, plan=plan, goldens=self._gate_int8(models, plan))
            except ParityError as error:
                finding = self._diagnose(models, plan, error)[1] if isinstance(error, gate.Refusal) else ""
                raise ParityError(
                    f"{job.request.plan} fails the parity gate: {error}{finding}. {_NO_BUNDLE}"
                ) from error

        with self._timed("precision"):
            search = planning.search_int8(
                job, models, lambda size: self._export(half.lowered.lowering, size).model, self.reference, half.plan
            )
        verdict = ""
        for plan in search.plans():
            try:
                goldens = self._gate_int8(models, plan)
            except ParityError as error:
                logger.warning(f"That plan fails the gate: {error}. Trying less INT8")
                verdict = f", and the last plan failed the gate: {error}"
                continue
            findings = search.findings(plan, boundaries(ir.load(self.folder / graph_file(job.sizes[0]))))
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
                graph_file(size): take_frames(deployed_graph(x, plan), self.formats) for size, x in models.items()
            }
            if faults := [fault for graph in graphs.values() for fault in self._faults(graph)]:
                raise BackendError(f"TensorRT would refuse this graph, or run it badly: {'; '.join(faults[:5])}")
            save_graphs(graphs, self.folder)
        with self._timed("gate"):
            return {
                size: gate.judge_graph(load_graph(self.folder / graph_file(size)), cases[size], self.formats)
                for size in models
            }

    def _faults(self, graph: ir.Model) -> list[str]:
        return [] if self.job.request.target == "cpu" else classic_faults(graph) + placement_faults(graph)
