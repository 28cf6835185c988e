"""Finding the graphs that pass the gate: the fastest, and the fallbacks that a GPU may need."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict, replace

import onnx_ir as ir

from calibration.int8.budget import Int8Budget
from calibration.int8.placement import boundaries
from calibration.plan import Plan, PlanError, check_plan
from calibration.plan_upgrade import upgrade_plan
from export.engines.targets import BOARDS
from export.forms.table import has_histogram_attention
from export.forms.tracing import NetworkGraph, network_graph
from export.parity import gate
from export.parity.divergence import first_divergence
from export.passes.classic_rules import tensorrt_faults
from export.passes.order import deployed_graph
from export.passes.take_frames import take_frames
from export.pipeline import planning
from export.pipeline.attempts import Attempt, Leeway, MoreFp32, describe_step, more_careful, next_attempt
from export.pipeline.cases import prepare_all_cases
from export.pipeline.job import Job
from export.pipeline.request import CAREFUL
from export.pipeline.stages import Cases, Lowered, Models, Passed, Stopwatch, precision_of
from export.screening.own_models import screen_graphs, screen_model
from export.screening.preflight import preflight
from export.sources.conventions import CONVENTIONS
from runtime.bundle.choices import COARSE, EXACT, LOWERINGS, Lowering, Sort
from runtime.errors import BackendError, ParityError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")

_NO_BUNDLE = "No bundle was written"


class _LastRefusal(Exception):
    """Nothing is left to try after this graph."""

    def __init__(self, refusal: gate.Refusal, lowered: Lowered, plan: Plan | None) -> None:
        super().__init__(refusal)
        self.refusal, self.lowered, self.plan = refusal, lowered, plan


class Finder:
    def __init__(self, job: Job, timed: Stopwatch) -> None:
        self.job, self.timed, self.reference = job, timed, job.reference()
        self.is_for_gpu = job.request.target != "cpu"
        self.leeway = Leeway(
            shuffling_ties=has_histogram_attention(job.network),
            whole_rows=job.request.sort != "coarse",
            more_samples=True,
            exact_sorts=job.request.sort not in ("coarse", "sampled"),
            more_fp32=job.precision != "fp32" and job.plan is None,
        )
        self.cases: Cases = {}
        #: Why `auto` did not take each faster lowering.
        self.passed_over: dict[Sort, str] = {}
        self._exports: dict[Lowering, Lowered] = {}
        self._half_plans: dict[Lowering, Plan] = {}
        self._last_refused: gate.Case | None = None

    def find(self) -> dict[str, Passed]:
        """By name, the fastest first."""
        in_float = self._in_float(self._prepare())
        passed = self._with_int8(in_float) if self.job.precision == "int8" else [in_float]
        found: dict[str, Passed] = {x.precision: x for x in passed[: None if self.is_for_gpu else 1]}
        if self.is_for_gpu and (careful := self._careful_beside(passed[-1])):
            found[CAREFUL] = careful
        return found

    def refusal_of_the_fastest(self) -> str | None:
        """Why a build would not take the fastest kind of lowering as it stands, if it would not."""
        first, only_ties = self._prepare(), Leeway(shuffling_ties=self.leeway.shuffling_ties)
        try:
            if not self.passed_over:
                self._first_to_pass(first, only_ties, in_fp32=False)
        except _LastRefusal as refusal:
            return str(refusal)
        return next(iter(self.passed_over.values()), None)

    def _prepare(self) -> Lowering:
        """Runs the reference, and gives the lowering to try first."""
        job = self.job
        screen_model(job.source, self.reference.network, job.sizes, job.request.stated)
        # Export comes first, so that all that TensorRT would refuse is named before the long work.
        fastest = self._lowered(LOWERINGS.get(job.request.sort, COARSE))
        with self.timed("export"):
            for model in fastest.models.values():
                preflight(model, job.request.target, job.toolchain.flavour if job.toolchain else None)
            screen_graphs(job.source, fastest.models, self.is_for_gpu)
        with self.timed("reference"):
            self.cases = {size: prepare_all_cases(job, self.reference, size) for size in job.sizes}
        return self._first_lowering(fastest)

    def _first_lowering(self, fastest: Lowered) -> Lowering:
        lowering, asked = fastest.lowering, self.job.request.sort
        if asked not in ("auto", lowering.sort):
            logger.info(f"No map of histogram attention is large enough for that, so the lowering is {lowering.sort}")
        if blind := [x.scene.name for cases in self.cases.values() for x in cases if x.is_blind and not x.scene.hard]:
            reason = f"the reference is so far from itself on frame '{blind[0]}' that the gate cannot see much there"
            logger.warning(f"Taking the {'exact' if asked == 'auto' else lowering.sort} lowering: {reason}")
            if asked == "auto" and lowering.sort != "exact":
                self.passed_over[lowering.sort] = reason
                return EXACT
        if asked == "auto" and lowering.coarse and self.job.plan:
            try:
                self._users_plan(fastest.models)
            except PlanError as error:
                logger.info(f"The plan was not made for the coarse lowering: {error}")
                return lowering.but(coarse=False)
        return lowering

    def _in_float(self, lowering: Lowering) -> Passed:
        try:
            return self._first_to_pass(lowering, self.leeway, in_fp32=self.job.precision == "fp32")
        except _LastRefusal as last:
            lowered, plan, refusal = last.lowered, last.plan, last.refusal
        way_out = "--sort exact" if lowered.lowering.sort != "exact" else "--precision fp32" if plan else ""
        raise ParityError(
            f"the {lowered.lowering.sort} graph fails the parity gate: {refusal}"
            f"{self._diagnose(lowered.models, plan, refusal)[1]}. {_NO_BUNDLE}" + (way_out and f"; {way_out} may pass")
        ) from refusal

    def _with_int8(self, half: Passed) -> list[Passed]:
        """INT8 starts from a graph that passed in FP16, so that its budget never hides a lowering's fault."""
        try:
            return [self._pass_in_int8(half), half]
        except ParityError as error:
            if not (half.lowered.lowering.coarse and self.leeway.whole_rows):
                raise
            self.passed_over["coarse"] = reason = str(error.__cause__ or error).removesuffix(f". {_NO_BUNDLE}")
        logger.warning(f"INT8 fails on the coarse lowering: {reason}. Sorting whole rows and columns")
        return self._with_int8(self._in_float(half.lowered.lowering.but(coarse=False, shuffles_ties=False)))

    def _first_to_pass(self, lowering: Lowering, leeway: Leeway, in_fp32: bool, is_fallback: bool = False) -> Passed:
        attempt, suspect = Attempt(lowering), None
        refusals: dict[str, gate.Refusal] = {}
        while True:
            lowered = self._lowered(attempt.lowering)
            attempt = replace(attempt, lowering=lowered.lowering)
            plan = None if in_fp32 else self._half_plan(lowered, attempt.more_fp32, suspect)
            if is_new := (key := repr((lowered.lowering, plan))) not in refusals:  # A step may have changed nothing.
                try:
                    return self._gate(lowered, plan, self.cases, needs_room=not is_fallback)
                except gate.Refusal as error:
                    refusals[key] = error
            refusal, following = refusals[key], next_attempt(attempt, refusals[key], leeway)
            if following is None:
                raise _LastRefusal(refusal, lowered, plan)
            logger.warning(f"The gate fails: {refusal}. " * is_new + describe_step(attempt, following))
            if following.lowering.sort != attempt.lowering.sort and not is_fallback:
                self.passed_over[attempt.lowering.sort] = str(refusal)
            if following.more_fp32 == "suspect" != attempt.more_fp32:
                suspect = self._diagnose(lowered.models, plan, refusal)[0]
                logger.warning(f"Keeping {suspect} in FP32" if suspect else "No one block diverges")
            attempt = following

    def _careful_beside(self, passed: Passed) -> Passed | None:
        """All in FP32, with more samples or none: as unlike the fastest graph as it can be."""
        lowering = self._lowered(more_careful(passed.lowered.lowering, self.leeway)).lowering
        if passed.plan is None and lowering == passed.lowered.lowering:
            return None
        logger.info(f"The careful fallback: FP32, {lowering}")
        try:
            return self._first_to_pass(lowering, replace(self.leeway, more_fp32=False), in_fp32=True, is_fallback=True)
        except _LastRefusal as refusal:
            logger.warning(f"The careful fallback fails the gate, so the bundle has none: {refusal}")
            return None

    def _half_plan(self, lowered: Lowered, more_fp32: MoreFp32, suspect: str | None) -> Plan:
        if self.job.plan:
            return self._users_plan(lowered.models).with_int8(())
        if lowered.lowering not in self._half_plans:
            logger.info("Looking for values that FP16 cannot hold")
            with self.timed("precision"):
                overflow = planning.find_overflow(self.job, lowered.models, self.cases)
            self._half_plans[lowered.lowering] = planning.half_plan(lowered.models, overflow)
        plan, model = self._half_plans[lowered.lowering], lowered.models[self.job.sizes[0]]
        if isinstance(more_fp32, float):
            return planning.with_fp32_start(plan, model, more_fp32)
        return planning.with_fp32_block(plan, model, suspect) if more_fp32 == "suspect" and suspect else plan

    def _pass_in_int8(self, half: Passed) -> Passed:
        job, lowered = self.job, half.lowered
        if job.plan:
            try:
                return self._gate_int8(lowered, plan := self._users_plan(lowered.models))
            except ParityError as error:
                finding = self._diagnose(lowered.models, plan, error)[1] if isinstance(error, gate.Refusal) else ""
                raise ParityError(
                    f"{job.request.plan} fails the parity gate: {error}{finding}. {_NO_BUNDLE}"
                ) from error

        def export(size: Size) -> ir.Model:
            return self._export(lowered.lowering, size).model

        # FP32 that was added only for FP16's stricter budget is open to the search again.
        start = self._half_plan(lowered, "nothing", None)
        with self.timed("precision"):
            search = planning.search_int8(job, lowered.models, export, self.reference, start)
        verdict = ""
        for plan in search.plans():
            try:
                passed = self._gate_int8(lowered, plan)
            except ParityError as error:
                logger.warning(f"That plan fails the gate: {error}. Trying less INT8")
                verdict = f", and the last plan failed the gate: {error}"
                continue
            return replace(passed, findings=search.findings(plan, boundaries(passed.graphs[job.sizes[0]])))
        raise ParityError(
            f"no INT8 plan meets --max-loss {job.max_loss}: the best lost {search.least_loss():.3f} dB on the "
            f"held-out frames{verdict}. Raise it, or build in FP16. {_NO_BUNDLE}"
        )

    def _gate_int8(self, lowered: Lowered, plan: Plan) -> Passed:
        assert self.job.max_loss is not None
        budget, with_truth = Int8Budget(self.job.max_loss), self.job.has_truth
        cases = {size: gate.with_int8_budget(found, budget, with_truth) for size, found in self.cases.items()}
        passed = self._gate(lowered, plan, cases, needs_room=True)
        for found in passed.goldens.values() if with_truth else ():
            gate.check_fall_in_psnr(found, budget)
        return passed

    def _gate(self, lowered: Lowered, plan: Plan | None, cases: Cases, needs_room: bool) -> Passed:
        formats = self.job.request.formats
        logger.info(f"Trying {lowered.lowering}, in {precision_of(plan).upper()}")
        with self.timed("export"):
            graphs = {size: take_frames(deployed_graph(x, plan), formats) for size, x in lowered.models.items()}
            for_board = self.job.request.target in BOARDS
            faults = [fault for graph in graphs.values() for fault in tensorrt_faults(graph, for_board)]
            if self.is_for_gpu and faults:
                raise BackendError(f"TensorRT would refuse this graph, or run it badly: {'; '.join(faults[:5])}")
        try:
            with self.timed("gate"):
                goldens = {
                    size: gate.judge_graph(x, cases[size], formats, self._last_refused) for size, x in graphs.items()
                }
                if needs_room and self.is_for_gpu:
                    goldens = {
                        size: gate.prove_room(x, cases[size], goldens[size], formats) for size, x in graphs.items()
                    }
        except gate.Refusal as refusal:
            self._last_refused = refusal.case
            raise
        return Passed(lowered, plan, graphs, goldens)

    def _export(self, lowering: Lowering, size: Size) -> NetworkGraph:
        logger.info(f"Exporting {size} to ONNX")
        with self.timed("export"):
            graph = network_graph(self.job.network, lowering, size, for_cpu=not self.is_for_gpu)
        graph.model.metadata_props[CONVENTIONS] = json.dumps(asdict(self.job.request.conventions))
        return graph

    def _lowered(self, lowering: Lowering) -> Lowered:
        """Each lowering is exported once. An approximation that no size has room for is left out of it."""
        if lowering not in self._exports:
            graphs = {size: self._export(lowering, size) for size in self.job.sizes}
            came_out = [x.lowering for x in graphs.values()]
            taken = next((x for x in came_out if x.samples), came_out[0]).but(coarse=any(x.coarse for x in came_out))
            self._exports[lowering] = self._exports[taken] = Lowered(
                {size: x.model for size, x in graphs.items()}, taken
            )
        return self._exports[lowering]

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
