"""What each layer's input looks like over the calibration frames, and the range that it is quantised over."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from tqdm import tqdm

from calibration.layers import weight_layers
from onnx_graphs import Builder, as_image, open_session, shape_of, tidy
from runtime.frames import Frame

Method = Literal["min-max", "percentile", "entropy"]
METHODS: tuple[Method, ...] = get_args(Method)
_PERCENTILE = 99.99
_PIXELS_A_FRAME, _PIXELS_KEPT = 256, 2048


@dataclass
class Statistics:
    """Each channel's peak and mean over all frames, and a random sample of pixels as [channels, pixels]."""

    peak: NDArray[np.float32]
    mean: NDArray[np.float32]
    pixels: NDArray[np.float32]

    @classmethod
    def empty(cls, channels: int) -> Statistics:
        return cls(np.zeros(channels, np.float32), np.zeros(channels, np.float32), np.zeros((channels, 0), np.float32))


def collect_statistics(model: ir.Model, frames: Iterable[Frame]) -> dict[str, Statistics]:
    """The statistics of the input of each layer with weights. Memory does not grow with the number of frames."""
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
    keys = np.zeros(0)
    for count, frame in enumerate(tqdm(frames, desc="Calibrating", unit="frame"), start=1):
        outputs = iter(session.run(None, as_image(frame))[1:])
        # Reservoir sampling: each pixel gets a random key and the lowest are kept, so all frames count alike.
        keys = np.concatenate([keys, rng.random(_PIXELS_A_FRAME)])
        kept = np.argsort(keys)[:_PIXELS_KEPT]
        keys = keys[kept]
        for statistics in found.values():
            statistics.peak = np.maximum(statistics.peak, next(outputs))
            statistics.mean += (next(outputs) - statistics.mean) / count
            statistics.pixels = np.hstack([statistics.pixels, next(outputs)])[:, kept]
    return found


def input_range(statistics: Statistics, method: Method, divisors: NDArray[np.float32] | None = None) -> float:
    """The largest magnitude that is not clipped, after each channel is divided by its divisor."""
    divisors = np.ones_like(statistics.peak) if divisors is None else divisors
    peak = float((statistics.peak / divisors).max())
    pixels = statistics.pixels / divisors[:, None]
    if method == "min-max" or not pixels.any():
        return peak
    if method == "percentile":
        return float(np.percentile(np.abs(pixels), _PERCENTILE))
    return _least_divergence(pixels)


def _least_divergence(pixels: NDArray[np.float32]) -> float:
    """The range of entropy calibration, which has the least Kullback-Leibler divergence."""
    from onnxruntime.quantization.calibrate import HistogramCollector

    collector = HistogramCollector("entropy", True, 768, 255, _PERCENTILE, "same")
    with contextlib.redirect_stdout(io.StringIO()):
        # Leave out the zeros: they are exact at any range, and ReLU's spike of them would decide the result.
        collector.collect({"input": pixels[pixels != 0]})
        lowest, highest = collector.compute_collection_result()["input"][:2]
    return float(max(-lowest, highest))
