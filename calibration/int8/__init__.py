"""INT8: the ranges, the search for the layers that can take it, and the quantised graph."""
