"""From a layer's statistics to the range that its input is quantised over."""

from __future__ import annotations

import contextlib
import io
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from calibration.statistics import Statistics

Method = Literal["min-max", "percentile", "entropy"]
METHODS: tuple[Method, ...] = get_args(Method)
_PERCENTILE = 99.99


def input_range(statistics: Statistics, method: Method, divisors: NDArray[np.float32] | None = None) -> float:
    """The largest magnitude that is not clipped, after each channel is divided by its divisor."""
    divisors = np.ones_like(statistics.peak) if divisors is None else divisors
    peak = float((statistics.peak / divisors).max())
    pixels = statistics.pixels / divisors[:, None]
    if method == "min-max" or not pixels.any():
        return peak
    return float(np.percentile(np.abs(pixels), _PERCENTILE)) if method == "percentile" else _least_divergence(pixels)


def _least_divergence(pixels: NDArray[np.float32]) -> float:
    from onnxruntime.quantization.calibrate import HistogramCollector

    collector = HistogramCollector("entropy", True, 768, 255, _PERCENTILE, "same")
    with contextlib.redirect_stdout(io.StringIO()):
        # Zeros are exact at any range, and ReLU's spike of them would decide the result alone.
        collector.collect({"input": pixels[pixels != 0]})
        lowest, highest = collector.compute_collection_result()["input"][:2]
    return float(max(-lowest, highest))
