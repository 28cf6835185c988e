"""A detector with gradients, made for the tests. It sees a red square of 24 pixels as a car, if it is red enough."""

import torch
import torch.nn.functional as F
from torch import nn

SIDE, STRIDE = 24, 4


class RedCars(nn.Module):
    names = ("person", "car")

    def __init__(self, layout="yolov5", threshold=0.25):
        super().__init__()
        self.layout, self.threshold = layout, nn.Parameter(torch.tensor(threshold))

    def forward(self, images):
        redness = F.avg_pool2d(images[:, :1] - images[:, 1:2], STRIDE)
        redness = F.avg_pool2d(redness, SIDE // STRIDE, 1)
        is_peak = redness >= F.max_pool2d(redness, 5, 1, 2)
        car = (is_peak * (40 * (redness - self.threshold)).sigmoid()).flatten(1)[..., None]
        rows, columns = torch.meshgrid(*map(torch.arange, redness.shape[2:]), indexing="ij")
        centres = STRIDE * torch.stack([columns, rows], -1).flatten(0, 1) + SIDE / 2
        boxes = F.pad(centres, (0, 2), value=SIDE).expand(len(images), -1, -1)
        shares = boxes / torch.tensor(images.shape[:1:-1]).repeat(2)
        scores = torch.cat([0 * car, car], -1)
        if self.layout == "yolov5":
            return torch.cat([boxes, car, (scores > 0).float()], -1), "its maps"
        if self.layout == "yolov8":
            return torch.cat([boxes, scores], -1).mT
        if self.layout == "queries":
            return torch.cat([shares, scores], -1)
        if self.layout == "logits":
            return {"logits": scores.logit(1e-6), "pred_boxes": shares}
        if self.layout == "detached":
            return torch.cat([boxes, scores], -1).mT.detach()
        edges = torch.cat([boxes[..., :2] - SIDE / 2, boxes[..., :2] + SIDE / 2], -1)
        return torch.cat([edges, car, torch.ones_like(car)], -1)[:, :100]


model, other, blind = RedCars(), RedCars(threshold=0.26), RedCars(threshold=9.0)
detached, after_nms = RedCars("detached"), RedCars("nms")


def function(frame):
    return []
