"""Reading other people's ONNX files, and bringing them to the form that the passes work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common

from export.passes.limits import OPSET
from onnx_graphs import FLOAT, HALF, constant_of, has_static_shapes, name_of, tidy
from runtime.errors import ModelError

#: In bytes. A graph is handed to ONNX Runtime as one protobuf message, which holds less than 2 GiB.
LARGEST_WEIGHTS = 1900 << 20
_LARGEST_FOLDED, _LONGEST_SHAPE = 1 << 18, 64
_OTHER_FLOATS = (HALF, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)
_COORDINATES = "coordinate_transformation_mode"
#: For a way of rounding x + 0.5, the way of rounding x that gives the same.
_HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def check_weight_size(name: object, size: int) -> None:
    if size > LARGEST_WEIGHTS:
        raise ModelError(f"{name} has {size >> 20:,} MiB of weights, and the limit is {LARGEST_WEIGHTS >> 20:,} MiB")


def read_model(path: Path) -> ir.Model:
    """With its external data, and its functions inlined."""
    check_weight_size(path, path.stat().st_size)
    try:
        model = ir.load(path, format="protobuf")
        weights = model.graph.initializers.values()
        check_weight_size(path, sum(value.const_value.nbytes for value in weights if value.const_value is not None))
        ir.external_data.load_to_model(model)
        common.InlinePass()(model)
    except ModelError:
        raise
    except Exception as error:  # Protobuf's, ONNX's and the file system's errors share no base class.
        raise ModelError(f"{path} cannot be read as ONNX, with its external data beside it: {error}") from error
    if not model.graph.outputs:
        raise ModelError(f"{path} holds no ONNX graph")
    common.RemoveInitializersFromInputsPass()(model)
    common.NameFixPass()(model)
    model.ir_version = max(model.ir_version, 4)  # Before it, every weight had to be an input too.
    return model


def in_fp32(model: ir.Model) -> ir.Model:
    """In place: FP16, BF16 and FP64 become FP32."""
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    nodes = list(model.graph.all_nodes())
    for value in {*model.graph.inputs, *(x for node in nodes for x in (*node.inputs, *node.outputs) if x is not None)}:
        if value.dtype in _OTHER_FLOATS:
            value.type = ir.TensorType(FLOAT)
            if value.const_value is not None:
                value.const_value = ir.tensor(value.const_value.numpy().astype("float32"), name=value.name)
    for node in nodes:
        if node.op_type == "Cast" and node.attributes.get_int("to") in _OTHER_FLOATS:
            node.attributes["to"] = ir.AttrInt64("to", int(FLOAT))
        if node.op_type == "ConstantOfShape" and (fill := node.attributes.get_tensor("value")) is not None:
            dtype = "float32" if fill.dtype in _OTHER_FLOATS else fill.dtype.numpy()
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill.numpy().astype(dtype)))
    return model


def in_our_opset(model: ir.Model) -> ir.Model:
    version = model.opset_imports.get("", OPSET)
    model = model.clone()
    _replace_tf_resizes(model)
    try:
        converted = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).rpartition("failed: ")[2]  # Without the C++ assertion before it.
        raise ModelError(f"opset {version} cannot be converted to {OPSET}; export it at {OPSET}: {reason}") from error
    # The converter drops the nodes' metadata, which names their modules.
    metadata = {node.name: node.metadata_props for node in model.graph}
    for node in converted.graph:
        node.metadata_props.update(metadata.get(node.name, {}))
    if version <= 10:
        _resize_as_in_opset_10(converted)
    common.NameFixPass()(converted)
    return converted


def _replace_tf_resizes(model: ir.Model) -> None:
    """In place. Opset 13 dropped the mode that tf2onnx writes, which is half_pixel moved by half a pixel."""
    for node in model.graph.all_nodes():
        given = node.attributes
        if node.op_type != "Resize" or given.get_string(_COORDINATES) != "tf_half_pixel_for_nn":
            continue
        rounding = _HALF_A_PIXEL_ON.get(given.get_string("nearest_mode", "round_prefer_floor"))
        if rounding is None or given.get_string("mode", "nearest") != "nearest":
            raise ModelError(
                f"{node.name} is a Resize in tf_half_pixel_for_nn mode, of a kind that no later opset can express. "
                f"Export the model at opset {OPSET}"
            )
        given[_COORDINATES] = ir.AttrString(_COORDINATES, "half_pixel")
        given["nearest_mode"] = ir.AttrString("nearest_mode", rounding)


def _resize_as_in_opset_10(model: ir.Model) -> None:
    """In place. That opset rounds up when it shrinks, which ONNX's converter loses; older ones lose the rest too."""
    for node in model.graph.all_nodes():
        if node.op_type == "Resize":
            scales = constant_of(node.inputs[2])
            rounding = "ceil" if scales is not None and scales.min() < 1 else "floor"
            node.attributes[_COORDINATES] = ir.AttrString(_COORDINATES, "asymmetric")
            node.attributes["nearest_mode"] = ir.AttrString("nearest_mode", rounding)


def fix_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> ir.Model:
    """In place: these inputs take these shapes, and all that follows from shapes alone is computed."""
    for value in model.graph.inputs:
        value.shape = ir.Shape(shapes[name_of(value)]) if value.name in shapes else value.shape
    for node in model.graph if shapes else ():  # Forget the shapes that an exporter left from its example.
        for value in node.outputs:
            value.shape = None
    before = len(model.graph) + 1
    while True:  # Each round of folding can give shape inference more to go on.
        unknown = sum(not has_static_shapes(node) for node in fold_constants(tidy(model)).graph)
        if unknown == 0 or unknown >= before:
            return model
        before = unknown


def _is_small_fill(node: ir.Node) -> bool | None:
    """Asks for a small ConstantOfShape to be folded: the TorchScript exporter builds each padding from one."""
    shape = constant_of(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and shape.prod() <= _LONGEST_SHAPE else None


def fold_constants(model: ir.Model) -> ir.Model:
    # Weights may be sliced or transposed here, so the limits are above the largest; none may be expanded.
    onnxscript.optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=1 << 24,
        output_size_limit=_LARGEST_FOLDED,
        should_fold=_is_small_fill,
    )
    common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.IdentityEliminationPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    return model
