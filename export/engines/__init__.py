"""Building TensorRT engines. This runs on a board, so it needs neither PyTorch nor the onnx package."""
