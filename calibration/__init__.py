"""From frames and an ONNX graph to a precision plan, and applying it."""
