"""The fast PyTorch forms of the networks' blocks, and tracing them to ONNX."""
