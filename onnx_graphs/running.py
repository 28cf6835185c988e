"""Running a graph that is in memory, on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from runtime.backends.onnx_backend import session_options

if TYPE_CHECKING:
    import onnxruntime


def open_session(model: ir.Model) -> onnxruntime.InferenceSession:
    import onnxruntime

    options = session_options()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])


def as_image(frame: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
    """An RGB frame as the input of a network's float graph."""
    return {"image": np.divide(frame.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")}
