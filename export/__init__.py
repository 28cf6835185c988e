"""Deployable forms of the networks, ONNX passes, and engine building."""

import os

# Huge pages for PyTorch, where the user has not chosen: the reference's maps are large and short-lived.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
