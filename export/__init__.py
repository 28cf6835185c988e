"""Deployable forms of the networks, ONNX passes, and engine building."""
