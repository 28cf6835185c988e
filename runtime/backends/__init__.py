"""What runs a bundle's graphs: ONNX Runtime, and the two TensorRTs on CUDA."""
