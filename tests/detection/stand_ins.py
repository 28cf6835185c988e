"""Detectors made for the tests. They see a red patch as a car, as sure of it as the patch is red."""

import onnx
import torch
from torch import nn

NAMES = {0: "person", 1: "bus", 2: "car"}


def voc(*objects):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    parts = (f"<object><name>{name}</name><bndbox>{edges.format(*box)}</bndbox></object>\n" for name, box in objects)
    return f"<annotation>\n{''.join(parts)}</annotation>"


class RedCars(nn.Module):
    """Gives its one box in an exporter's layout: twice where NMS must follow, and among rows of no score."""

    def __init__(self, layout, classes=3, rows=20):
        super().__init__()
        self.layout, self.classes, self.rows = layout, classes, rows

    def forward(self, images, orig_target_sizes=None):
        redness = (images[0, 0] - images[0, 1]).float()
        is_red = (redness > redness.max() / 2).float()
        width, height = torch.ones_like(is_red)[0].sum(), torch.ones_like(is_red)[:, 0].sum()
        columns, rows = is_red.amax(0), is_red.amax(1)
        corner = torch.stack([columns.argmax(), rows.argmax()]).float()
        sides = torch.stack([columns.sum(), rows.sum()]).clamp(min=4)
        edges, centred = torch.cat([corner, corner + sides]), torch.cat([corner + sides / 2, sides])
        size = torch.stack([width, height, width, height])
        score, label = redness.max().clamp(min=0)[None], torch.tensor([self.classes - 1.0])
        scores = torch.cat([torch.zeros(self.classes - 1), score])

        def table(box, rest, copies=1):
            is_used = (torch.arange(self.rows) < copies)[:, None]
            return torch.cat([box.expand(self.rows, 4), rest * is_used], 1)[None]

        if self.layout == "yolov5":
            return table(centred, torch.cat([score.sqrt(), scores.sqrt()]), 2)
        if self.layout == "yolov8":
            return table(centred, scores, 2).transpose(1, 2)
        if self.layout == "nms":
            return table(edges, torch.cat([score, label])) * (torch.arange(self.rows) < 1)[:, None]
        if self.layout == "queries":
            return table(centred / size, scores)
        if self.layout == "chosen-queries":
            return table(centred / size, torch.cat([score, label]))
        if self.layout == "logits":
            result = table(centred / size, scores)
            return result[..., 4:].clamp(1e-4, 1 - 1e-4).logit(), result[..., :4]
        result = table(edges / size * orig_target_sizes.repeat(1, 2)[0], torch.cat([score, label]))
        return result[..., 5].long(), result[..., :4], result[..., 4]


def exported(path, layout, size=(64, 64), free=False, dtype=torch.float32, metadata=None, **settings):
    inputs = {"images": torch.zeros(1, 3, size[1], size[0], dtype=dtype)}
    if layout == "postprocessed":
        inputs["orig_target_sizes"] = torch.tensor([size])
    outputs = {"postprocessed": ["labels", "boxes", "scores"], "logits": ["logits", "pred_boxes"]}
    torch.onnx.export(
        RedCars(layout, **settings),
        tuple(inputs.values()),
        path,
        dynamo=False,
        input_names=list(inputs),
        output_names=outputs.get(layout, ["output0"]),
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}} if free else None,
    )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": str(NAMES)} if metadata is None else metadata)
    onnx.save(model, path)
    return path
