"""The tables of scores on paired frames: of any subject, and of what a bundle's precision plan loses."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnxruntime import quantization

from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring.restorers import ROUNDED_REFERENCE, graph_in, network_restorers, open_bundle, open_graph
from benchmarks.scoring.scores import Channel, Restore, readable_pairs, score_pairs
from benchmarks.subjects.graphs import float_graph
from benchmarks.subjects.subject import Subject
from calibration.frames import UserFrames
from calibration.int8.placement import boundaries, int8_layers
from calibration.int8.quantise import QUANTISER_OPTIONS
from calibration.layers import OUTPUT_AXIS, share_of_arithmetic
from export.forms.table import has_histogram_attention
from onnx_graphs import as_image, name_of
from runtime.bundle.choices import EXACT, Lowering, Precision
from runtime.bundle.parity import psnr
from runtime.frames import Frame, Size
from runtime.media.interface import SourceFrame
from runtime.restorer import Restorer


def quality_table(
    subject: Subject,
    restorer: Restorer | None,
    folders: tuple[Path, Path],
    lowering: Lowering,
    precisions: Sequence[Precision] | None,
    channel: Channel,
    results: Results,
) -> Table:
    """Of a model's reference and graphs; or, for a bundle alone, of `restorer`."""
    is_int8 = subject.bundle and subject.bundle.manifest.precision == "int8"
    usual: Sequence[Precision] = ("fp32", "fp16", "int8") if is_int8 else ("fp32", "fp16")

    def restorers(size: Size) -> dict[str, Callable[[], Restore]]:
        if restorer and subject.source is None:
            return {subject.label: partial(open_bundle, restorer)}
        return network_restorers(subject, lowering, usual if precisions is None else precisions, size)

    rows = score_pairs(readable_pairs(folders, results.faults), restorers, channel, subject.label, results)
    note = (
        "Means over frames, each at its own size. The reference is scored unrounded, as papers do, and ours in 8 bits."
    )
    if subject.source and has_histogram_attention(subject.whole):
        note += f" Our lowering: {subject.lowering or lowering}" + ("." if subject.bundle else ", with no gate.")
    return Table(f"{subject.label} on {folders[0]}, {channel.upper()}", note, rows)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, frames: Iterable[Frame]) -> None:
        self.inputs = map(as_image, frames)

    def get_next(self) -> Any:
        return next(self.inputs, None)


def _everything_in_int8(model: ir.Model, frames: Iterable[Frame]) -> ir.Model:
    """Every convolution and matrix product, with min-max ranges, in the form that TensorRT parses."""
    # Mark the graph as pre-processed, which tracing has done, or the quantiser warns about it.
    model.metadata_props["onnx.quant.pre_process"] = "onnxruntime.quant"
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        ir.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Reader(frames),
            op_types_to_quantize=list(OUTPUT_AXIS),
            per_channel=True,
            extra_options={**QUANTISER_OPTIONS, "MatMulConstBOnly": False},
        )
        return ir.load(target)


def loss_table(subject: Subject, folders: tuple[Path, Path], baseline: UserFrames | None, results: Results) -> Table:
    """The scores of `benchmarks.quality`, with each graph's loss, colour shift and share of INT8 beside them."""
    bundle = subject.bundle
    assert bundle is not None
    #: Of each graph, its share of INT8 and its count of boundaries between precisions.
    structure: dict[str, dict[str, float]] = {}
    #: Of each frame, the reference's PSNR and its mean colour.
    references: dict[str, tuple[float, NDArray[np.float64]]] = {}

    def opened(name: str, size: Size, make: Callable[[ir.Model], ir.Model]) -> Restore:
        model = float_graph(subject, size, subject.lowering or EXACT).model
        graph = make(model)
        share = share_of_arithmetic(model, list(map(name_of, int8_layers(graph))))
        structure[name] = {"int8_share": share, "boundaries": boundaries(graph)}
        return open_graph(name, graph)

    def restorers(size: Size) -> dict[str, Callable[[], Restore]]:
        precisions: dict[Precision, None] = {"fp16": None, bundle.manifest.precision: None}
        makers: dict[str, Callable[[ir.Model], ir.Model]] = {
            f"Ours, {precision.upper()}": partial(graph_in, precision, bundle=bundle) for precision in precisions
        }
        if baseline:
            frames = (item.frame for item in baseline.for_calibration(size))
            makers["Plain quantiser"] = partial(_everything_in_int8, frames=frames)
        graphs = {name: partial(opened, name, size, make) for name, make in makers.items()}
        return {**network_restorers(subject, EXACT, (), size), **graphs}

    def against_the_reference(item: SourceFrame, name: str, result: NDArray[Any]) -> dict[str, float]:
        assert item.clean is not None
        quality, colour = psnr(result, item.clean), result.mean(axis=(0, 1), dtype=np.float64)
        if name == ROUNDED_REFERENCE:
            references[item.name] = quality, colour
        if name not in structure or item.name not in references:
            return {}
        own_quality, own_colour = references[item.name]
        return {"loss": own_quality - quality, "colour_shift": float(abs(colour - own_colour).max()), **structure[name]}

    pairs = readable_pairs(folders, results.faults)
    rows = score_pairs(pairs, restorers, "rgb", subject.label, results, against_the_reference)
    note = "Means over frames, each at its own size. Loss is the fall in PSNR from the reference in 8 bits."
    return Table(f"The precisions of {subject.label} on {folders[0]}", note, rows)
