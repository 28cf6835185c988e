"""The field's graphs. A field is a gain a and an offset b for each tile and channel: x becomes x + a x + b.

    measure   each tile's means of x, d, x x and x d, where d is what the network added to x
    carry     result = x + a x + b
    adjust    result = restored + clip(x + a x + b) - clip(x + own a x + own b)
    hide      hidden = frame[sources]
    reveal    result = x where the mask is 1, and restored where it is 0

They work in FP32, in levels, and in the layout and the order of channels that the bundle's result has.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from export.passes.limits import IR_VERSION, OPSET
from export.passes.take_frames import swap_red_and_blue, unpack_frame
from onnx_graphs import FLOAT, Builder, tidy
from runtime.bundle.field_steps import STEPS, Layout, StepName

#: A tile is measured on a lattice of so many pixels a side.
_SAMPLES = 16


def step_graph(step: StepName, layout: Layout) -> ir.Model:
    names, output_name = STEPS[step]
    inputs = []
    for name in names:
        shape, dtype = layout.tensor(name)
        inputs.append(ir.val(name, ir.DataType.from_numpy(np.dtype(dtype)), shape))
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": OPSET}, name=step)
    op = Builder(graph, step)
    output = getattr(_Steps(op, layout), step)(*inputs)
    output.name = output_name
    graph.extend(op.nodes)
    graph.outputs.append(output)
    return tidy(ir.Model(graph, ir_version=IR_VERSION, producer_name="fairweather"))


class _Steps:
    def __init__(self, op: Builder, layout: Layout) -> None:
        self._op, self._layout = op, layout
        self._is_planar = layout.formats.output == "tensor"
        self._width, self._height = layout.result_size
        self._shape = list(layout.tensor("result").shape)
        # Rows go in bands, across each of which the field changes evenly. It is then enlarged inside the one kernel
        # that applies it, and no map of gains is ever written to memory.
        tallest = max(1, self._height // layout.grid.height // 3)
        self._band = max(rows for rows in range(1, tallest + 1) if self._height % rows == 0)

    def measure(self, frame: ir.Value, restored: ir.Value) -> ir.Value:
        op, grid = self._op, self._layout.grid
        before = self._lattice(self._raw(frame))
        change = op("Sub", self._lattice(self._levels(restored)), before)
        terms = op("Concat", before, change, op("Mul", before, before), op("Mul", before, change), axis=1)
        means = op("AveragePool", terms, kernel_shape=[_SAMPLES] * 2, strides=[_SAMPLES] * 2)
        return op("Reshape", means, [4, 3, grid.height, grid.width])

    def carry(self, frame: ir.Value, field: ir.Value) -> ir.Value:
        (carried,) = self._applied(self._in_bands(self._raw(frame)), field)
        return self._pack(carried)

    def adjust(self, frame: ir.Value, restored: ir.Value, own_field: ir.Value, field: ir.Value) -> ir.Value:
        """Each field's picture is clipped, so a lamp that both leave white is not moved."""
        op, raw = self._op, self._in_bands(self._raw(frame))
        own, wanted = map(self._clipped, self._applied(raw, own_field, field))
        return self._pack(op("Add", self._in_bands(self._levels(restored)), op("Sub", wanted, own)))

    def hide(self, frame: ir.Value, sources: ir.Value) -> ir.Value:
        op = self._op
        samples = op("Reshape", op.cast(frame, FLOAT), [-1])
        return op.cast(op("Gather", samples, sources), ir.DataType.UINT8)

    def reveal(self, frame: ir.Value, restored: ir.Value, mask: ir.Value) -> ir.Value:
        op, levels = self._op, self._levels(restored)
        return self._pack(op("Add", levels, op("Mul", op.cast(mask, FLOAT), op("Sub", self._raw(frame), levels))))

    def _raw(self, frame: ir.Value) -> ir.Value:
        """The camera's frame in the result's layout."""
        op, formats, scale = self._op, self._layout.formats, self._layout.scale
        if formats.input == formats.output and scale == 1:
            return op.cast(frame, FLOAT)
        planes = unpack_frame(op, frame, formats, self._layout.size)
        if formats.output == "bgr":
            planes = swap_red_and_blue(op, planes)
        if scale > 1:
            planes = op("Gather", planes, (np.arange(self._height) // scale).tolist(), axis=2)
            planes = op("Gather", planes, (np.arange(self._width) // scale).tolist(), axis=3)
        return op("Squeeze", planes if self._is_planar else op("Transpose", planes, perm=[0, 2, 3, 1]), [0])

    def _levels(self, restored: ir.Value) -> ir.Value:
        op = self._op
        return op("Mul", restored, op.constant(255)) if self._is_planar else op.cast(restored, FLOAT)

    def _clipped(self, levels: ir.Value) -> ir.Value:
        return self._op("Clip", levels, self._op.constant(0), self._op.constant(255))

    def _pack(self, levels: ir.Value) -> ir.Value:
        op = self._op
        if self._is_planar:
            return op("Reshape", op("Div", self._clipped(levels), op.constant(255)), self._shape)
        rounded = self._clipped(op("Add", levels, op.constant(0.5)))  # The cast truncates.
        return op.cast(op("Reshape", rounded, self._shape), ir.DataType.UINT8)

    def _lattice(self, picture: ir.Value) -> ir.Value:
        """Evenly spread pixels of it, as NCHW."""
        op, grid = self._op, self._layout.grid
        for axis, (pixels, tiles) in enumerate([(self._height, grid.height), (self._width, grid.width)]):
            places = (np.arange(tiles * _SAMPLES) + 0.5) * pixels / (tiles * _SAMPLES)
            picture = op("Gather", picture, places.astype(int).tolist(), axis=axis + self._is_planar)
        return op("Unsqueeze", picture if self._is_planar else op("Transpose", picture, perm=[2, 0, 1]), [0])

    def _in_bands(self, picture: ir.Value) -> ir.Value:
        return self._op("Reshape", picture, self._banded_shape(self._band))

    def _banded_shape(self, rows: int) -> list[int]:
        bands = self._height // self._band
        return [3 * bands, rows, self._width] if self._is_planar else [bands, rows, 3 * self._width]

    def _applied(self, raw: ir.Value, *fields: ir.Value) -> list[ir.Value]:
        """The picture under each field. They are enlarged together, which takes fewer kernels."""
        op = self._op
        tiles = op("Concat", *fields, axis=0) if len(fields) > 1 else fields[0]
        factors = op("Add", tiles, op.constant(np.array([1, 0] * len(fields)).reshape(-1, 1, 1, 1)))
        maps = self._enlarged(factors, 2 * len(fields))
        return [op("Add", op("Mul", raw, gain), offset) for gain, offset in zip(maps[::2], maps[1::2], strict=True)]

    def _enlarged(self, tiles: ir.Value, count: int) -> list[ir.Value]:
        """Each of its `count` maps, bilinear in bands: the values in a band's first row, and the step to the next."""
        op, grid = self._op, self._layout.grid
        edges = _bilinear_weights(np.arange(0, self._height + 1, self._band), self._height, grid.height)
        down = np.vstack([edges[:-1], np.diff(edges, axis=0) / self._band])
        across = _bilinear_weights(np.arange(self._width), self._width, grid.width).T
        rows = op("MatMul", op("MatMul", op.constant(down), tiles), op.constant(across))
        rows = op("Reshape", rows, [count, 3, 2, -1, self._width])
        rows = op("Transpose", rows, perm=[0, 2, 1, 3, 4] if self._is_planar else [0, 2, 3, 4, 1])
        bands, *rest = self._banded_shape(1)
        parts = op.multiple(2 * count, "Split", op("Reshape", rows, [-1, *rest]), [bands] * (2 * count), axis=0)
        row_numbers = op.constant(np.arange(self._band)[:, None])
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return [op("Add", op("Mul", step, row_numbers), first) for first, step in pairs]


def _bilinear_weights(places: NDArray[np.int_], pixels: int, tiles: int) -> NDArray[np.float64]:
    """The weight of each tile at each of these pixels. Past the outer tiles' centres the field is level."""
    in_tiles = np.clip((places + 0.5) * tiles / pixels - 0.5, 0, tiles - 1)
    return np.maximum(0, 1 - np.abs(in_tiles[:, None] - np.arange(tiles)))
