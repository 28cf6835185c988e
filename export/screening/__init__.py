"""Checks on a model before the long work: what the gate could not see, or would blame on the graph."""
