"""An ONNX file as a PyTorch module. Called, it runs in ONNX Runtime. Traced, it is one node that `trace` replaces."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import Tensor, nn

from export.passes.shorten_sorts import STABLE, sorts
from export.sources.adapter import chosen_output
from export.sources.conventions import Conventions, Layout
from export.sources.onnx_files import fix_shapes, in_fp32, in_our_opset, read_model
from export.sources.sort_watcher import ACTIVE_WATCHER
from onnx_graphs import FLOAT, open_session, shape_of
from runtime.errors import ModelError
from runtime.frames import Size

#: The operator that stands for the file in a traced graph.
DOMAIN, OPERATOR = "fairweather", "OnnxNetwork"


class OnnxNetwork(nn.Module):
    def __init__(self, path: Path, conventions: Conventions) -> None:
        super().__init__()
        self.path = path
        model = in_fp32(read_model(path))
        self.sha256 = hashlib.sha256(ir.to_proto(model).SerializeToString()).hexdigest()
        self.terms = model.metadata_props.get("model_license")  # ONNX's own key for them.
        outputs = list(model.graph.outputs)
        described = [f"{output.name} {output.shape}" for output in outputs]
        model.graph.outputs[:] = [chosen_output(outputs, conventions.output, described)]
        common.RemoveUnusedNodesPass()(model)
        self.input_name, self.layout, self.sides = _image_input(model, path, conventions)
        if conventions.stable_sorts:
            for node in sorts(model):
                node.metadata_props[STABLE] = "1"
        self.has_sorts = bool(sorts(model))
        # These are functions so that copies of this module share them: sessions cannot be copied.
        self.static: Callable[[tuple[int, ...]], ir.Model] = lru_cache(2)(lambda shape: self._static(model, shape))
        self._session: Callable[[], Any] = cache(lambda: open_session(model))

    @property
    def fixed_size(self) -> Size | None:
        height, width = self.sides
        return Size(width, height) if height and width else None

    def forward(self, image: Tensor) -> Tensor:
        shape = tuple(image.shape)
        size = Size(shape[2], shape[1]) if self.layout == "nhwc" else Size(shape[3], shape[2])
        if any(own not in (None, given) for own, given in zip(self.sides, size[::-1], strict=True)):
            own = "x".join(str(side or "any") for side in self.sides[::-1])
            raise ModelError(f"{self.path} takes only {own}, not {size}; export it at that size, or with dynamic sizes")
        if torch.compiler.is_exporting():
            result = shape_of(self.static(shape).graph.outputs[0])
            return torch.onnx.ops.symbolic(
                f"{DOMAIN}::{OPERATOR}", (image,), dtype=image.dtype, shape=result, version=1
            )
        watcher = ACTIVE_WATCHER.get() if self.has_sorts else None
        disturbed = watcher and watcher.disturb_graph(lambda: self.static(shape))
        session = open_session(disturbed) if disturbed else self._session()
        return torch.from_numpy(session.run(None, {self.input_name: image.contiguous().cpu().numpy()})[0]).to(image)

    def _static(self, model: ir.Model, shape: tuple[int, ...]) -> ir.Model:
        static = fix_shapes(in_our_opset(model), {self.input_name: shape})
        output = static.graph.outputs[0]
        # If the result's shape cannot be inferred, run the file to see it. `preflight` later names the nodes to blame.
        if output.shape is None or not output.shape.is_static():
            blank = {self.input_name: np.zeros(shape, np.float32)}
            output.shape = ir.Shape(self._session().run(None, blank)[0].shape)
        return static


def _image_input(model: ir.Model, path: Path, given: Conventions) -> tuple[str, Layout, tuple[int | None, ...]]:
    """Checks that the file takes one picture. Returns the input's name, layout, and height and width if fixed."""
    for side, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        if len(values) != 1 or values[0].dtype != FLOAT:
            found = ", ".join(f"{value.name} ({value.dtype})" for value in values) or "none"
            raise ModelError(f"{path} must have one {side}, a float picture, but it has: {found}")
    (image,) = model.graph.inputs
    dims = [side if isinstance(side, int) and side > 0 else None for side in image.shape or [None] * 4]
    if len(dims) != 4:
        raise ModelError(f"{path} must take one picture, such as [1, 3, height, width], but it takes {image.shape}")
    layout = given.layout or ("nhwc" if dims[3] in (1, 3) and dims[1] not in (1, 3) else "nchw")
    if layout == "nhwc":
        batch, *sides, channels = dims
    else:
        batch, channels, *sides = dims
    if batch not in (None, 1) or channels not in (None, 1, 3):
        raise ModelError(f"{path} must take one picture of one channel or three, but it takes {image.shape}")
    if channels and (channels == 1) != (given.channel_order == "luma"):
        way = "give --channel-order luma, which keeps the colour" if channels == 1 else "luma is for one channel"
        raise ModelError(f"{path} takes {image.shape}; {way}")
    return image.name or "", layout, tuple(sides)
