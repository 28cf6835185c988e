"""The FP32 graphs of a build's lowerings. Tracing is slow, so each lowering is traced once."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict

from calibration.plan import Plan
from export.candidates import planning
from export.candidates.stages import Cases, Lowered
from export.forms.tracing import NetworkGraph, network_graph
from export.request.job import Job
from export.sources.conventions import CONVENTIONS
from runtime.bundle.choices import Lowering
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


class Exports:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._lowered: dict[Lowering, Lowered] = {}
        self._half_plans: dict[Lowering, Plan] = {}

    def lowered(self, asked: Lowering) -> Lowered:
        """The graphs of every size. Their lowering leaves out an approximation that no size is large enough for."""
        if asked not in self._lowered:
            graphs = {size: self.at_size(asked, size) for size in self._job.sizes}
            lowerings = [graph.lowering for graph in graphs.values()]
            sampled = [lowering for lowering in lowerings if lowering.samples]
            taken = (sampled or lowerings)[0].but(coarse=any(lowering.coarse for lowering in lowerings))
            lowered = Lowered({size: graph.model for size, graph in graphs.items()}, taken)
            self._lowered[asked] = self._lowered[taken] = lowered
        return self._lowered[asked]

    def at_size(self, lowering: Lowering, size: Size) -> NetworkGraph:
        job = self._job
        logger.info(f"Exporting {size} to ONNX")
        with job.stopwatch("export"):
            graph = network_graph(job.network, lowering, size, for_cpu=not job.is_for_gpu)
        graph.model.metadata_props[CONVENTIONS] = json.dumps(asdict(job.request.conventions))
        return graph

    def half_plan(self, lowered: Lowered, cases: Cases) -> Plan:
        """The user's plan with no INT8; or FP16 for all but the nodes that would overflow."""
        job = self._job
        if job.plan:
            return planning.users_plan(job, lowered.models).with_int8(())
        if lowered.lowering not in self._half_plans:
            logger.info("Looking for values that FP16 cannot hold")
            with job.stopwatch("precision"):
                overflow = planning.find_overflow(job, lowered.models, cases)
            self._half_plans[lowered.lowering] = planning.half_plan(lowered.models, overflow)
        return self._half_plans[lowered.lowering]
