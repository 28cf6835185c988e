"""What a bundle's precision plan costs on paired frames, beside FP16 and beside the quantiser left to itself."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnxruntime import quantization

from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring.restorers import ROUNDED_REFERENCE, graph_in, network_restorers, open_graph
from benchmarks.scoring.scores import Restore, readable_pairs, score_pairs
from benchmarks.subjects.graphs import float_graph
from benchmarks.subjects.subject import Subject
from calibration.frames import UserFrames
from calibration.int8.placement import boundaries, int8_layers
from calibration.int8.quantise import QUANTISER_OPTIONS
from calibration.layers import OUTPUT_AXIS, share_of_arithmetic
from onnx_graphs import as_image, name_of
from runtime.bundle.choices import EXACT, Precision
from runtime.bundle.folder import Bundle
from runtime.bundle.parity import psnr
from runtime.frames import Frame, Size
from runtime.media.interface import SourceFrame


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, frames: Iterable[Frame]) -> None:
        self.inputs = map(as_image, frames)

    def get_next(self) -> Any:
        return next(self.inputs, None)


def _everything_in_int8(model: ir.Model, frames: Iterable[Frame]) -> ir.Model:
    """Every convolution and matrix product, with min-max ranges, in the form that TensorRT parses."""
    # Silence its advice to pre-process the graph, which tracing has done.
    with tempfile.TemporaryDirectory() as folder, mock.patch("logging.warning"):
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


def loss_table(
    subject: Subject, bundle: Bundle, folders: tuple[Path, Path], baseline: UserFrames | None, results: Results
) -> Table:
    """The scores of `benchmarks.quality`, with each graph's loss, colour shift and share of INT8 beside them."""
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
            f"Ours, {x.upper()}": partial(graph_in, x, bundle=bundle) for x in precisions
        }
        if baseline:
            frames = (item.frame for item in baseline.for_calibration(size))
            makers["Plain quantiser"] = partial(_everything_in_int8, frames=frames)
        graphs = {name: partial(opened, name, size, make) for name, make in makers.items()}
        return {**network_restorers(subject, bundle, EXACT, (), size), **graphs}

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
