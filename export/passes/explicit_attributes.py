"""Spells each attribute so that JetPack 6's parser reads it as ONNX defines it. No result changes."""

from __future__ import annotations

import string

import onnx_ir as ir

from onnx_graphs import constant_of, inputs_of, shape_of

#: Attributes with their defaults in ONNX. That parser assumes other defaults, so they must be written out.
MUST_BE_STATED = {"Trilu": ("upper", 1), "RoiAlign": ("sampling_ratio", 0)}
#: Attributes with their defaults in ONNX. That parser refuses or misreads these when they are written out.
MUST_BE_LEFT_OUT = {"ScatterND": ("reduction", "none"), "GridSample": ("mode", "linear")}


def explicit_attributes(model: ir.Model) -> ir.Model:
    """In place."""
    for node in model.graph:
        attributes = node.attributes
        if node.op_type in MUST_BE_STATED:
            name, default = MUST_BE_STATED[node.op_type]
            attributes.setdefault(name, ir.AttrInt64(name, default))
        if node.op_type in MUST_BE_LEFT_OUT:
            name, text = MUST_BE_LEFT_OUT[node.op_type]
            if attributes.get_string(name) == text:
                del attributes[name]
        if lacks_kernel_shape(node):
            attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", shape_of(node.inputs[1])[2:])
        if attributes.get_string("auto_pad", "").startswith("SAME"):
            attributes.pop("pads", None)
        if node.op_type == "Split" and len(inputs_of(node)) == 2:
            attributes.pop("num_outputs", None)
        if node.op_type == "Einsum":
            attributes["equation"] = ir.AttrString("equation", _in_lower_case(attributes["equation"].as_string()))
    return model


def lacks_kernel_shape(node: ir.Node) -> bool:
    """Whether it is a Conv whose weights or bias are computed. The parser then takes the size from the attribute."""
    if node.op_type != "Conv" or "kernel_shape" in node.attributes:
        return False
    return any(constant_of(value) is None for value in inputs_of(node)[1:])


def _in_lower_case(equation: str) -> str:
    """Renames an Einsum's letters. Their alphabetical order is kept: with no "->", it orders the result's axes."""
    letters = sorted(set(filter(str.isalpha, equation)))
    if equation == equation.lower() or len(letters) > len(string.ascii_lowercase):
        return equation
    return equation.translate(str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False))))
