"""What a build starts from: a checkpoint, an ONNX file or a module."""
