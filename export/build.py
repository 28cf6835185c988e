"""From a checkpoint to a verified bundle."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from calibration.budget import Int8Budget
from calibration.findings import FINDINGS
from calibration.placement import boundaries, placement_faults
from calibration.plan import Plan, check_plan
from calibration.plan_upgrade import upgrade_plan
from calibration.quantise import apply_plan
from export import gate, planning
from export.classic_rules import classic_faults
from export.conventions import CONVENTIONS
from export.divergence import first_divergence
from export.engines import add_engines
from export.frame_io import take_frames
from export.graph_files import graph_file, load_graph, save_graphs
from export.job import Job, prepare
from export.network_graph import deployed_graph, network_graph, sampling_of
from export.preflight import preflight
from export.records import write_records
from export.reference import try_size
from export.request import Request
from export.sampling import LEAN, THOROUGH, Sampling
from export.staging import exclusive, existing_bundle, staged
from networks.histogram_attention import HistogramAttention
from runtime.bundle import Bundle
from runtime.errors import BackendError, ModelError, ParityError
from runtime.manifest import Golden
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

    models: Models
    plan: Plan | None
    goldens: dict[Size, list[Golden]]

    @property
    def sampling(self) -> Sampling | None:
        return next(filter(None, map(sampling_of, self.models.values())), None)


class _Builder:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder, self.formats = job, folder, job.request.formats
        self.reference = job.reference()
        self.shuffles_ties = False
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
        models = self._export_all(None if job.request.sort == "exact" else LEAN)
        with self._timed("export"):
            for model in models.values():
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
        passed = self._pass_in_float(models)
        if job.precision == "int8":
            passed = self._pass_in_int8(passed)
        write_records(self.folder, job, passed.models, passed.plan, self.cases, passed.goldens)
        if job.toolchain:
            with self._timed("engine"):
                add_engines(self.folder, job.toolchain)

    def _export(self, size: Size, sampling: Sampling | None) -> ir.Model:
        logger.info(f"Exporting {size}")
        with self._timed("export"):
            model = network_graph(self.job.network, sampling, size, self.shuffles_ties)
        model.metadata_props[CONVENTIONS] = json.dumps(asdict(self.job.request.conventions))
        return model

    def _export_all(self, sampling: Sampling | None) -> Models:
        return {size: self._export(size, sampling) for size in self.job.sizes}

    def _pass_in_float(self, models: Models) -> _Passed:
        """The lean samples, the thorough ones, the exact lowering, and then more FP32: the first that passes."""
        insists = self.job.request.sort == "sampled"
        if insists and not any(map(sampling_of, models.values())):
            logger.info("It has no histogram attention on a map large enough to sample, so the lowering is exact")
        if any(map(gate.is_blind, self.cases.values())):
            logger.warning(
                f"The reference is under {gate.BLIND_BELOW_DB:.0f} dB from itself on an ordinary frame, "
                f"so the gate cannot see much. Taking the {'sampled' if insists else 'exact'} lowering"
            )
            models = models if insists or not any(map(sampling_of, models.values())) else self._export_all(None)
        while True:
            attempt = _Passed(models, self._float_plan(models), {})
            try:
                return replace(attempt, goldens=self._gate(models, attempt.plan, self.cases))
            except gate.Refusal as refusal:
                if self._may_shuffle_ties(refusal.case):
                    logger.warning(
                        f"The gate fails on a frame full of ties: {refusal}. Shuffling ties before each sort"
                    )
                    self.shuffles_ties = True
                    models = self._export_all(attempt.sampling)
                    continue
                if attempt.sampling is None or (insists and attempt.sampling is THOROUGH):
                    return self._pass_with_more_fp32(attempt, refusal)
                sampling = THOROUGH if attempt.sampling is LEAN else None
                taken = "thorough samples" if sampling else "the exact lowering"
                logger.warning(f"With {attempt.sampling.name} samples the gate fails: {refusal}. Taking {taken}")
                models = self._export_all(sampling)

    def _may_shuffle_ties(self, case: gate.Case) -> bool:
        has_attention = any(type(module) is HistogramAttention for module in self.job.network.modules())
        return has_attention and not self.shuffles_ties and gate.is_full_of_ties(case)

    def _pass_with_more_fp32(self, failed: _Passed, refusal: gate.Refusal) -> _Passed:
        suspect, finding = self._diagnose(failed.models, failed.plan, refusal)
        if failed.plan and not self.job.plan:
            model = failed.models[refusal.case.size]
            for part, plan in planning.with_more_fp32(failed.plan, model, suspect):
                logger.warning(f"FP16 fails the gate: {refusal}. Keeping {part} in FP32")
                try:
                    return replace(failed, plan=plan, goldens=self._gate(failed.models, plan, self.cases))
                except gate.Refusal as again:
                    refusal = again
        way_out = "--sort exact" if failed.sampling else "--precision fp32" if failed.plan else ""
        raise ParityError(
            f"the {'sampled' if failed.sampling else 'exact'} graph fails the parity gate: {refusal}{finding}. "
            + _NO_BUNDLE
            + (way_out and f"; {way_out} may pass")
        ) from refusal

    def _diagnose(self, models: Models, plan: Plan | None, refusal: gate.Refusal) -> tuple[str | None, str]:
        """The first block that diverges, and a clause about it."""
        logger.info("Looking for the first block that diverges")
        model = models[refusal.case.size]
        found = first_divergence(self.job.network, apply_plan(model, plan) if plan else model, refusal.case.scene.frame)
        causes = planning.unmended_overflow(self.job, models, self.cases) if self.job.plan else ""
        if found is None:
            return None, f"{causes}. No one block diverges; the error builds up over many"
        error = f"by {found[1]:.1%} of its result" if found[1] < 1e3 else "without bound"
        return found[0], f"{causes}. The first block that diverges is {found[0]}, {error}"

    def _users_plan(self, models: Models) -> Plan:
        assert self.job.plan is not None
        check_plan(plan := upgrade_plan(self.job.plan, list(models.values())), list(models.values()))
        return plan

    def _float_plan(self, models: Models) -> Plan | None:
        if self.job.plan:
            return self._users_plan(models).with_int8(())
        if self.job.precision == "fp32":
            return None
        with self._timed("precision"):
            return planning.half_plan(models, planning.find_overflow(self.job, models, self.cases))

    def _pass_in_int8(self, half: _Passed) -> _Passed:
        job, models = self.job, half.models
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
            export = partial(self._export, sampling=half.sampling)
            search = planning.search_int8(job, models, export, self.reference, half.plan)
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
