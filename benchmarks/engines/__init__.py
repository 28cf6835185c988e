"""What TensorRT-RTX builds for an RTX 3090, read from its log."""
