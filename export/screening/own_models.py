"""All the checks on a user's own model, in order."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir
from torch import nn

from export.screening.scatters import clashing_scatters
from export.screening.state import check_repeatable
from export.screening.trial_runs import try_size
from export.screening.value_ranges import check_value_ranges
from export.sources.adapter import Adapted
from export.sources.source import Source
from export.sources.work_size import AtWorkSize
from export.sources.wrapper import copy_of
from runtime.errors import ModelError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


def screen_model(source: Source, reference: nn.Module, sizes: Sequence[Size], stated: Collection[str]) -> None:
    """Checks that a user's model runs at every size, is repeatable, and has the right value range.

    `reference` is the model as the gate runs it, and `stated` names the options that the user gave.
    """
    if not isinstance(source.network, Adapted):
        return
    never_run = copy_of(source.original or source.network)
    for size in sizes:
        try_size(reference, size)
    # Under a work size, the model itself sees smaller frames than these.
    own_size = reference.work if isinstance(reference, AtWorkSize) else sizes[0]
    check_repeatable(never_run, own_size, may_keep_state=not source.is_onnx_file)
    if source.original is None:
        check_value_ranges(source.network, own_size, stated)


def screen_graphs(source: Source, graphs: Mapping[Size, ir.Model], for_gpu: bool) -> None:
    """Checks the scatters of a user's model. Those of a known network only undo its sorts, and need no check."""
    if not source.is_users_own or source.original is not None:
        return
    names: list[str] = []
    for size, graph in graphs.items():
        names += [name for name in clashing_scatters(graph, size) if name not in names]
    if not names:
        return
    finding = (
        f"these scatters have repeated indices, and write different values to the same place: {', '.join(names)}. "
        "ONNX leaves open which is kept, so a GPU's result would change from run to run. Make the indices unique"
    )
    if for_gpu:
        raise ModelError(finding)
    logger.warning(f"On a CPU only: {finding}")
