"""restored = Cast(Round(255 Clip(network(frame / 255)))), with the pixel formats converted inside the graph."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_graphs import FLOAT, Builder, reroute, shape_of, tidy
from runtime.bundle.formats import Formats
from runtime.frames import Size


def take_frames(model: ir.Model, formats: Formats) -> ir.Model:
    """A copy of a float NCHW graph with input `frame` and outputs `restored` and `finite`."""
    model = model.clone()
    graph = model.graph
    (image,), (result,) = graph.inputs, graph.outputs
    size = Size(*shape_of(image)[:1:-1])

    op = Builder(graph, "input")
    frame = ir.Value(name="frame", type=ir.TensorType(ir.DataType.UINT8), shape=ir.Shape(formats.input_shape(size)))
    reroute(image.uses(), op("Div", unpack_frame(op, frame, formats, size), op.constant(255)))
    graph.insert_before(graph[0], op.nodes)
    graph.inputs[0] = frame

    op = Builder(graph, "output")
    # Both outputs read the result in the order that it leaves in, so that one kernel makes them.
    result = swap_red_and_blue(op, result) if formats.output == "bgr" else result
    result = op("Squeeze", result if formats.output == "tensor" else op("Transpose", result, perm=[0, 2, 3, 1]), [0])
    restored, finite = _pack(op, result, formats), _all_finite(op, result)
    graph.extend(op.nodes)
    restored.name, finite.name = "restored", "finite"
    graph.outputs[0] = restored
    graph.outputs.append(finite)
    return tidy(model)


def unpack_frame(op: Builder, frame: ir.Value, formats: Formats, size: Size) -> ir.Value:
    """A camera's bytes as RGB levels, in float NCHW."""
    unpack = _unpack_yuv if formats.is_yuv else _demosaic if formats.is_bayer else _unpack_rgb
    return unpack(op, op.cast(frame, FLOAT), formats, size)


def swap_red_and_blue(op: Builder, planes: ir.Value) -> ir.Value:
    return op("Gather", planes, [2, 1, 0], axis=1)


def _planes(op: Builder, pixels: ir.Value, height: int, width: int) -> ir.Value:
    return op("Transpose", op("Reshape", pixels, [1, height, width, -1]), perm=[0, 3, 1, 2])


def _unpack_rgb(op: Builder, pixels: ir.Value, formats: Formats, size: Size) -> ir.Value:
    planes = _planes(op, pixels, size.height, size.width)
    return swap_red_and_blue(op, planes) if formats.input == "bgr" else planes


def _unpack_yuv(op: Builder, pixels: ir.Value, formats: Formats, size: Size) -> ir.Value:
    width, height = size
    if formats.input == "nv12":
        rows, (luma, chroma) = 2, op.multiple(2, "Split", pixels, [height, height // 2], axis=0)
    else:
        rows, halves = 1, op.multiple(2, "Split", pixels, [1, 1], axis=2)
        luma, chroma = halves[formats.luma_byte], halves[1 - formats.luma_byte]
    chroma = op(
        "Resize",
        _planes(op, chroma, height // rows, width // 2),
        None,
        op.constant([1, 1, rows, 2]),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    matrix, zero = formats.yuv_to_rgb()
    yuv = op("Concat", op("Reshape", luma, [1, 1, height, width]), chroma, axis=1)
    rgb = op("Conv", yuv, op.constant(matrix[..., None, None]), op.constant(-matrix @ zero))
    # Rounded to whole levels, as the network met them in training and as the reference gets them.
    return op("Round", op("Clip", rgb, op.constant(0), op.constant(255)))


def _demosaic(op: Builder, pixels: ir.Value, formats: Formats, size: Size) -> ir.Value:
    """Bilinear, as OpenCV's is. Each 4x4 window gives the colours of its inner 2x2, and the border repeats them."""
    kernel = np.zeros((3, 2, 2, 4, 4), np.float32)
    for channel, row, column in np.ndindex(3, 2, 2):
        taps = formats.bayer_taps(1 + row, 1 + column, channel)
        for down, right in taps:
            kernel[channel, row, column, 1 + row + down, 1 + column + right] = 1 / len(taps)
    mosaic = op("Reshape", pixels, [1, 1, size.height, size.width])
    cells = op("Conv", mosaic, op.constant(kernel.reshape(12, 1, 4, 4)), op.constant([0.5] * 12), strides=[2, 2])
    inner = op("DepthToSpace", op("Floor", cells), blocksize=2, mode="CRD")
    return op("Pad", inner, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge")


def _pack(op: Builder, result: ir.Value, formats: Formats) -> ir.Value:
    clipped = op("Clip", result, op.constant(0), op.constant(1))
    if formats.output == "tensor":
        return clipped
    levels = op("Round", op("Mul", clipped, op.constant(255)))  # Rounded here, since the cast truncates.
    return op("Cast", levels, to=int(ir.DataType.UINT8))


def _all_finite(op: Builder, result: ir.Value) -> ir.Value:
    """1 if every value is finite. Each is tested before the reduction, which may drop a NaN and takes no bool."""
    each = op.cast(op("Less", op("Abs", result), op.constant(np.finfo(np.float32).max)), FLOAT)
    return op.cast(op("ReduceMin", op("ReduceMin", each, [1, 2], keepdims=0), [0], keepdims=1), ir.DataType.INT32)
