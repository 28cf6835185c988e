"""The toolkit of every ONNX pass: reading a graph, editing it and running it."""

from onnx_graphs.editing import Builder, name_outputs, reroute, tidy
from onnx_graphs.reading import (
    FLOAT,
    HALF,
    MOVES_DATA,
    attributes_of,
    block_of,
    constant_of,
    dtype_of,
    has_static_shapes,
    inputs_of,
    is_pointwise,
    made_by,
    name_of,
    producer_of,
    shape_of,
)
from onnx_graphs.running import as_image, open_session

__all__ = [
    "FLOAT",
    "HALF",
    "MOVES_DATA",
    "Builder",
    "as_image",
    "attributes_of",
    "block_of",
    "constant_of",
    "dtype_of",
    "has_static_shapes",
    "inputs_of",
    "is_pointwise",
    "made_by",
    "name_of",
    "name_outputs",
    "open_session",
    "producer_of",
    "reroute",
    "shape_of",
    "tidy",
]
