"""A detector that gives tensors, from an ONNX file or a PyTorch module, as a function from a frame to its boxes."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from detection.boxes import Box
from detection.classes import COCO_NAMES, numbered_names
from detection.layouts import KNOWN, Outputs, recognise
from detection.letterbox import Letterbox
from runtime.errors import ModelError
from runtime.frames import Frame, Size

logger = logging.getLogger("fairweather.detection")

#: Lower scores add next to nothing to AP.
LEAST_SCORE = 0.01
_MOST_CANDIDATES = 3000
_USUAL_SIZE, _USUAL_STRIDE = Size(640, 640), 32
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Network:
    """`run` takes RGB in [0, 1] as (1, 3, H, W). A stride says that it takes any multiple of that up to `size`."""

    def __init__(
        self, name: str, run: Callable[[Tensor], Outputs], size: Size, stride: int | None, names: Mapping[int, str]
    ) -> None:
        self._name, self._run, self._size, self._stride = name, run, size, stride
        outputs = run(torch.full((1, 3, size.height, size.width), 0.5))
        layout = recognise(outputs, size) if outputs else None
        if layout is None:
            shapes = ", ".join(f"{key} {'x'.join(map(str, value.shape))}" for key, value in outputs.items())
            raise ModelError(
                f"{name} gives {shapes or 'no tensors'}, which is no layout that we know. Those are: {KNOWN}. "
                "For another, give a Python function as FILE.py:NAME"
            )
        self.layout = layout
        self.names = self._checked_names(names, layout.decode(outputs, size).class_count)
        logger.info(f"{name}: {layout.name}, {'stretched' if layout.stretches else 'letterboxed'} to {size}")

    def __call__(self, frame: Frame) -> list[Box]:
        if self.layout.stretches:
            letterbox = Letterbox.stretch(Size.of(frame), self._size)
        else:
            letterbox = Letterbox.fit(Size.of(frame), self._size, self._stride)
        image = torch.from_numpy(frame.astype(np.float32)).permute(2, 0, 1)[None] / 255
        edges, scores, classes, _ = self.layout.decode(self._run(letterbox.apply(image)), letterbox.input)
        if not np.isfinite(scores).all():
            raise ModelError(f"{self._name} gave scores that are not finite")
        edges = letterbox.to_frame(edges)
        has_area = (edges[:, 2:] > edges[:, :2]).all(axis=1)
        likely = np.flatnonzero((scores >= LEAST_SCORE) & has_area)
        best = likely[np.argsort(-scores[likely], kind="stable")[:_MOST_CANDIDATES]]
        found = zip(classes[best].tolist(), edges[best].tolist(), scores[best], strict=True)
        return [Box(self.names.get(number, str(number)), tuple(box), float(score)) for number, box, score in found]

    def _checked_names(self, names: Mapping[int, str], class_count: int | None) -> dict[int, str]:
        if names and class_count not in (None, len(names)):
            raise ModelError(f"{self._name} scores {class_count} classes, but {len(names)} names are given for them")
        if names:
            return dict(names)
        if class_count is None or class_count == len(COCO_NAMES):
            logger.warning(f"{self._name} names no classes, so COCO's 80 are assumed; --names gives others")
            return numbered_names(COCO_NAMES)
        logger.warning(f"{self._name} names no classes, so its {class_count} go by number; --names gives them names")
        return numbered_names(range(class_count))


def open_onnx(path: Path, names: Mapping[int, str], size: Size | None) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin between runs would slow the restorers, whose cost is measured.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [
        x for x in ("CUDAExecutionProvider", "CPUExecutionProvider") if x in onnxruntime.get_available_providers()
    ]
    session = onnxruntime.InferenceSession(path, options, providers=providers)

    inputs = session.get_inputs()
    image, *others = inputs
    is_image = len(image.shape) == 4 and image.type in _INPUT_TYPES and _fixed(image.shape[1]) in (3, None)
    if not is_image or [other.name for other in others] not in ([], ["orig_target_sizes"]):
        found = ", ".join(f"{x.name} {'x'.join(map(str, x.shape))} {x.type}" for x in inputs)
        raise ModelError(
            f"{path} takes {found}; we give a float image as Nx3xHxW, and orig_target_sizes. "
            "For other inputs, give a Python function as FILE.py:NAME"
        )
    # Ultralytics writes these as Python literals.
    metadata = session.get_modelmeta().custom_metadata_map
    if metadata.get("task", "detect") != "detect":
        raise ModelError(f"{path} is exported for the task {metadata['task']!r}, and only 'detect' can be scored")
    names = names or numbered_names(ast.literal_eval(metadata.get("names", "[]")))
    batch, _, height, width = map(_fixed, image.shape)
    stride = None
    if height and width:
        if size not in (None, (width, height)):
            raise ModelError(f"{path} takes only {width}x{height}; leave out --detector-size")
        size = Size(width, height)
    else:
        stride = max(int(metadata.get("stride", 0)), _USUAL_STRIDE)
        size = size or (Size(*ast.literal_eval(metadata["imgsz"])[::-1]) if "imgsz" in metadata else _USUAL_SIZE)
        size = Size(*(-(-side // stride) * stride for side in size))

    def run(images: Tensor) -> Outputs:
        feed = {image.name: images.numpy().astype(_INPUT_TYPES[image.type]).repeat(batch or 1, axis=0)}
        if others:
            size_type = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}.get(others[0].type, np.float32)
            feed["orig_target_sizes"] = np.array([[images.shape[3], images.shape[2]]] * (batch or 1), size_type)
        results = zip(session.get_outputs(), session.run(None, feed), strict=True)
        return {output.name: np.asarray(value, np.float32) for output, value in results}

    return Network(path.name, run, size, stride, names)


def _fixed(side: object) -> int | None:
    return side if isinstance(side, int) and side > 0 else None


def open_module(name: str, module: nn.Module, names: Mapping[int, str], size: Size | None) -> Network:
    """The module is left in its own mode, and on its own device."""
    weight = next(module.parameters(), torch.zeros(()))

    def run(images: Tensor) -> Outputs:
        with torch.no_grad():
            result: Any = module(images.to(weight))
        if isinstance(result, tuple | list):  # YOLO gives its maps after its boxes.
            result = result[0]
        if isinstance(result, Mapping):
            result = {key: result[key] for key in ("logits", "pred_logits", "pred_boxes") if key in result} or result
        else:
            result = {"output": result}
        return {key: value.float().cpu().numpy() for key, value in result.items() if isinstance(value, Tensor)}

    names = names or numbered_names(getattr(module, "names", ()))
    return Network(name, run, size or _USUAL_SIZE, None, names)
