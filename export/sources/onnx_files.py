"""Reading other people's ONNX files, and bringing them to the form that the passes work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common

from export.passes.limits import OPSET
from onnx_graphs import FLOAT, HALF, constant_of, has_static_shapes, inputs_of, name_of, tidy
from runtime.errors import ModelError

#: In bytes. A graph is handed to ONNX Runtime as one protobuf message, which holds less than 2 GiB.
LARGEST_WEIGHTS = 1900 << 20
#: In values: the largest result that constant folding may store, and the largest ConstantOfShape that it must fold.
_LARGEST_FOLDED, _LONGEST_SHAPE = 1 << 18, 64
_OTHER_FLOATS = (HALF, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)
_COORDINATES = "coordinate_transformation_mode"
#: For a way of rounding x + 0.5, the way of rounding x that gives the same.
_HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def check_weight_size(name: object, size: int) -> None:
    if size > LARGEST_WEIGHTS:
        raise ModelError(f"{name} has {size >> 20:,} MiB of weights, and the limit is {LARGEST_WEIGHTS >> 20:,} MiB")


def read_model(path: Path) -> ir.Model:
    """Loads an ONNX file with its external data, and inlines its functions."""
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
    model.ir_version = max(model.ir_version, 4)  # Before IR version 4, every weight had to be an input too.
    return model


def in_fp32(model: ir.Model) -> ir.Model:
    """In place: FP16, BF16 and FP64 become FP32."""
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    nodes = list(model.graph.all_nodes())
    values = set(model.graph.inputs)
    for node in nodes:
        values.update(inputs_of(node), node.outputs)
    for value in values:
        if value.dtype in _OTHER_FLOATS:
            value.type = ir.TensorType(FLOAT)
            if value.const_value is not None:
                value.const_value = ir.tensor(value.const_value.numpy().astype("float32"), name=value.name)
    for node in nodes:
        if node.op_type == "Cast" and node.attributes.get_int("to") in _OTHER_FLOATS:
            node.attributes["to"] = ir.AttrInt64("to", int(FLOAT))
        fill = node.attributes.get_tensor("value") if node.op_type == "ConstantOfShape" else None
        if fill is not None:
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
    """Rewrites, in place, the Resize mode that tf2onnx writes and opset 13 dropped. It is half_pixel plus 0.5."""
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
    """Makes each converted Resize read the pixels that it read in opset 10 or before, in place.

    Those opsets use asymmetric coordinates, and round up when they shrink. ONNX's converter loses the rounding, and
    its older versions lose the coordinates too.
    """
    for node in model.graph.all_nodes():
        if node.op_type == "Resize":
            scales = constant_of(node.inputs[2])
            rounding = "ceil" if scales is not None and scales.min() < 1 else "floor"
            node.attributes[_COORDINATES] = ir.AttrString(_COORDINATES, "asymmetric")
            node.attributes["nearest_mode"] = ir.AttrString("nearest_mode", rounding)


def fix_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> ir.Model:
    """Gives these inputs these shapes, in place, and folds all that depends only on shapes into constants."""
    for value in model.graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(shapes[name_of(value)])
    if shapes:  # Forget the shapes that an exporter left from its example input.
        for node in model.graph:
            for value in node.outputs:
                value.shape = None
    # Each round of folding can give shape inference more to go on, so repeat both while they make progress.
    unknown_before = len(model.graph) + 1
    while True:
        fold_constants(tidy(model))
        unknown = sum(not has_static_shapes(node) for node in model.graph)
        if unknown == 0 or unknown >= unknown_before:
            return model
        unknown_before = unknown


def _is_small_fill(node: ir.Node) -> bool | None:
    """Asks for a small ConstantOfShape to be folded: the TorchScript exporter builds each padding from one."""
    shape = constant_of(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and shape.prod() <= _LONGEST_SHAPE else None


def fold_constants(model: ir.Model) -> ir.Model:
    # The input limit is above the largest weight, so that slices and transposes of weights are folded.
    # The output limit keeps a small constant from being expanded into a large one.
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
