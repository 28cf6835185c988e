"""What each layer's input looks like over the calibration frames. Memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from tqdm import tqdm

from calibration.graphs import Builder, as_image, open_session, shape_of, tidy
from calibration.layers import weight_layers
from runtime.images import Frame

_PIXELS_A_FRAME, _PIXELS_KEPT = 256, 2048


@dataclass
class Statistics:
    """One value a channel, over every pixel of every frame; and some whole pixels, drawn evenly from them."""

    peak: NDArray[np.float32]
    mean: NDArray[np.float32]
    pixels: NDArray[np.float32]

    @classmethod
    def empty(cls, channels: int) -> Statistics:
        return cls(np.zeros(channels, np.float32), np.zeros(channels, np.float32), np.zeros((channels, 0), np.float32))


def collect_statistics(model: ir.Model, frames: Iterable[Frame]) -> dict[str, Statistics]:
    model, rng = model.clone(), np.random.default_rng(0)
    layers = weight_layers(model)
    for name, layer in layers.items():
        op, shape = Builder(model.graph, f"{name}/statistics"), shape_of(layer.input)
        if layer.node.op_type == "MatMul":
            rows = op("Transpose", op("Reshape", layer.input, [-1, layer.channels]))
        else:
            rows = op("Reshape", layer.input, [layer.channels, -1])
        places = rng.integers(np.prod(shape) // layer.channels, size=_PIXELS_A_FRAME).tolist()
        peak, mean = op("ReduceMax", op("Abs", rows), [1], keepdims=0), op("ReduceMean", rows, [1], keepdims=0)
        model.graph.outputs.extend([peak, mean, op("Gather", rows, places, axis=1)])
        model.graph.insert_before(layer.node, op.nodes)

    session = open_session(tidy(model))
    found = {name: Statistics.empty(layer.channels) for name, layer in layers.items()}
    lots = np.zeros(0)
    for count, frame in enumerate(tqdm(frames, desc="Calibrating", unit="frame"), start=1):
        outputs = iter(session.run(None, as_image(frame))[1:])
        # Every pixel draws a lot and the lowest are kept, so early and late frames count alike.
        lots = np.concatenate([lots, rng.random(_PIXELS_A_FRAME)])
        kept = np.argsort(lots)[:_PIXELS_KEPT]
        lots = lots[kept]
        for statistics in found.values():
            statistics.peak = np.maximum(statistics.peak, next(outputs))
            statistics.mean += (next(outputs) - statistics.mean) / count
            statistics.pixels = np.hstack([statistics.pixels, next(outputs)])[:, kept]
    return found
