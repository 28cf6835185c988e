"""FP16: which nodes can take it, the conversion, and its emulation on a CPU."""
