"""Finding the graphs that pass the gate: the fastest, and the fallbacks that a GPU may need."""
