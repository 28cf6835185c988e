"""Finding the nodes whose values do not fit in FP16, by running the FP32 graph on frames."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from tqdm import tqdm

from calibration.fp16.conversion import FP16_MAX, unsafe_in_half
from onnx_graphs import FLOAT, MOVES_DATA, Builder, as_image, inputs_of, name_of, open_session, tidy
from runtime.frames import Frame

#: The largest value allowed in FP16. Half of the range is left for frames that were not seen.
LARGEST_SAFE = FP16_MAX / 2


def overflowing_nodes(model: ir.Model, frames: Iterable[Frame]) -> dict[str, float]:
    """Each node that would make or read too large a value in FP16, with that value's size, in the graph's order."""
    unsafe = unsafe_in_half(model)
    sizes = {name: peak for name, peak in _peaks(model, unsafe, frames).items() if not peak <= LARGEST_SAFE}
    found = {}
    for node in model.graph:
        names = map(name_of, (*inputs_of(node), *node.outputs))
        touched = [sizes[name] for name in names if name in sizes]
        if touched and node.op_type in MOVES_DATA:
            sizes.update({name_of(value): max(touched) for value in node.outputs if value.dtype == FLOAT})
        if touched and node.name not in unsafe:
            found[name_of(node)] = max(touched)
    return found


def _peaks(model: ir.Model, unsafe: set[str], frames: Iterable[Frame]) -> dict[str, float]:
    """The largest magnitude over all frames of each computed value that FP16 would have to hold, by name."""
    model, names = model.clone(), []
    for node in list(model.graph):
        value = node.outputs[0]
        users = (node, *value.consumers())
        stays_fp32 = all(user.name in unsafe and user.op_type not in MOVES_DATA for user in users)
        if value.dtype == FLOAT and node.op_type not in MOVES_DATA and not stays_fp32:
            op = Builder(model.graph, f"{node.name}/peak")
            model.graph.outputs.extend([op("ReduceMax", value, keepdims=0), op("ReduceMin", value, keepdims=0)])
            model.graph.insert_after(node, op.nodes)
            names.append(name_of(value))
    session, peaks = open_session(tidy(model)), np.zeros(len(names))
    for frame in tqdm(frames, desc="Looking for FP16 overflow", unit="frame"):
        extremes = np.abs(session.run(None, as_image(frame))[1:]).reshape(-1, 2)
        peaks = np.maximum(peaks, extremes.max(axis=1))
    return dict(zip(names, peaks.tolist(), strict=True))
