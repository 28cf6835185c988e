"""Carrying a network's change up from a small frame: result = frame + up(a) frame + up(b), where a small + b fits it.

It is the guided filter (He, Sun and Tang, ECCV 2010), in arithmetic that PyTorch's tensors and NumPy's arrays share.
A work size traces it into a graph, and `--fit resize` runs it on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: The mean of the square of this radius around each pixel.
LocalMean = Callable[[Any, int], Any]
_RADIUS, _EPSILON = 2, 1e-5


def fit_change(small: Any, restored: Any, local_mean: LocalMean) -> tuple[Any, Any]:
    """The gain a and the offset b, each averaged over the windows that hold a pixel. Values run from 0 to 1."""
    change = restored - small
    small_mean, change_mean = local_mean(small, _RADIUS), local_mean(change, _RADIUS)
    covariance = local_mean(small * change, _RADIUS) - small_mean * change_mean
    gain = covariance / (local_mean(small * small, _RADIUS) - small_mean * small_mean + _EPSILON)
    return local_mean(gain, _RADIUS), local_mean(change_mean - gain * small_mean, _RADIUS)


def carry_up(frame: Any, small: Any, restored: Any, local_mean: LocalMean, enlarged: Callable[[Any], Any]) -> Any:
    gain, offset = fit_change(small, restored, local_mean)
    return enlarged(1 + gain) * frame + enlarged(offset)
