"""Whether a graph matches PyTorch: the reference, its noise floor, and the gate."""
