"""What a bundle's precision plan costs on paired frames, beside FP16 and beside the quantiser left to itself."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
from onnxruntime import quantization
from tqdm import tqdm

import networks
from benchmarks.graphs import float_graph
from benchmarks.subjects import bundle_sampling, open_subject
from calibration.emulation import round_every_half
from calibration.frames import UserFrames
from calibration.graphs import as_image, open_session
from calibration.layers import OUTPUT_AXIS, share_of_work
from calibration.placement import boundaries, int8_layers
from calibration.plan import read_plan
from calibration.plan_upgrade import upgrade_plan
from calibration.quantise import QUANTISER_OPTIONS, apply_plan
from runtime.bundle import PLAN, Bundle
from runtime.images import Frame, to_frame
from runtime.pairs import Pair
from runtime.parity import measure, psnr
from runtime.sizes import Size


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, frames: Iterable[Frame]) -> None:
        self.inputs = map(as_image, frames)

    def get_next(self) -> Any:
        return next(self.inputs, None)


def _everything_in_int8(model: ir.Model, frames: Iterable[Frame]) -> ir.Model:
    """Every convolution and matrix product, with min-max ranges, in the form that TensorRT parses."""
    # It advises pre-processing, which tracing has done.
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


def measure_loss(bundle: Bundle, checkpoint: str, pairs: Sequence[Pair], calibration: Path | None) -> dict[str, Any]:
    """Each frame is scored at its own size, with the bundle's plan, and with every FP16 result rounded."""
    opened = open_subject(checkpoint, bundle)
    frames = UserFrames(calibration) if calibration else None
    by_size = defaultdict(list)
    for pair in pairs:
        by_size[Size.of(pair.read()[0])].append(pair)

    rows: dict[str, list[dict[str, float]]] = defaultdict(list)
    for size, group in tqdm(by_size.items(), desc="Scoring", unit="size"):
        model = float_graph(opened, size, bundle_sampling(bundle))
        plan = upgrade_plan(read_plan(bundle.path / PLAN), [model])
        graphs = {"fp16": apply_plan(model, plan.with_int8(()))}
        if plan.named("int8"):
            graphs["int8"] = apply_plan(model, plan)
        if frames:
            graphs["int8 everywhere"] = _everything_in_int8(model, (x.frame for x in frames.for_calibration(size)))
        cases = [
            (frame, clean, networks.restore_frame(opened.at(size), frame)) for frame, clean in map(Pair.read, group)
        ]
        rows["fp32"] += [{"psnr": psnr(reference, clean)} for _, clean, reference in cases]
        for name, graph in graphs.items():
            session = open_session(round_every_half(graph))
            share = share_of_work(model, [node.name or "" for node in int8_layers(graph)])
            for frame, clean, reference in cases:
                restored = to_frame(np.moveaxis(session.run(None, as_image(frame))[0][0], 0, 2))
                rows[name].append(
                    {
                        "psnr": psnr(restored, clean),
                        "loss": psnr(reference, clean) - psnr(restored, clean),
                        "colour_shift": measure(restored, reference)["colour_shift"],
                        "int8_share": share,
                        "boundaries": boundaries(graph),
                    }
                )
    return {name: {key: round(fmean(row[key] for row in found), 3) for key in found[0]} for name, found in rows.items()}
