"""Rewrites from ONNX to ONNX, their order, and the rules that the result must obey."""
