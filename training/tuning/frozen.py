"""The user's PyTorch detector with its weights frozen, and a loss that passes through it to the picture."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detection import Detector
from detection.functions import import_callable
from detection.networks import Network
from runtime.errors import FairweatherError, ModelError
from runtime.frames import Size

_STRIDE = 32
#: A match needs an IoU of 0.5. In the loss that step is a slope of this width, which pulls near misses in.
_MATCH, _SLOPE = 0.5, 0.05
#: Added to scores before their logarithm, so that an object which cannot be seen, or a wrong label, does not rule.
_HOPELESS = 0.03
#: Before NMS, each object or mistake has about this many strong candidates.
_DOUBLES = 3


class FrozenDetector:
    def __init__(self, module: nn.Module, detector: Detector, size: Size) -> None:
        """`detector` is the same module, opened to give boxes."""
        assert isinstance(detector.find, Network)
        self.name, self.module, self.layout, self.size = detector.name, module, detector.find.layout, size
        #: What each of its classes is scored as, in the order of its scores.
        self.labels = [detector.classes.label(detector.names[number]) for number in sorted(detector.names)]

    def numbers_of(self, label: str) -> list[int]:
        """The classes that are merged into this label."""
        return [number for number, own in enumerate(self.labels) if own == label]

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's edges in pixels, (N, A, 4), and its score for each class, (N, A, C)."""
        height, width = images.shape[2:]
        # A transformer's position codes may fit only its own size.
        least = self.size if self.layout.stretches else Size(0, 0)
        padded = Size(*(max(side + -side % _STRIDE, own) for side, own in zip((width, height), least, strict=True)))
        images = F.pad(images, (0, padded.width - width, 0, padded.height - height), value=0.5)
        weight = next(self.module.parameters(), images)
        try:
            result = self.module(images.to(weight.dtype))
        except Exception as error:  # It is the user's code, which may raise anything.
            raise ModelError(f"{self.name} fails on a batch of {len(images)} crops of {padded}: {error}") from error
        if isinstance(result, tuple | list):
            result = result[0]

        if isinstance(result, Mapping) and "pred_boxes" in result:
            boxes, scores = result["pred_boxes"], result["logits" if "logits" in result else "pred_logits"].sigmoid()
        elif not isinstance(result, Tensor) or self.layout.name == "YOLO with NMS inside":
            raise self._after_nms()
        elif self.layout.name == "YOLOv5":
            boxes, scores = result[..., :4], result[..., 4:5] * result[..., 5:]
        else:
            rows = result if self.layout.stretches else result.mT
            boxes, scores = rows[..., :4], rows[..., 4:]
        if scores.shape[-1] != len(self.labels):
            raise self._after_nms()
        boxes = boxes.float() * (boxes.new_tensor([*padded, *padded]) if self.layout.stretches else 1)
        centres, sides = boxes.split(2, dim=-1)
        return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1), scores.float()

    def _after_nms(self) -> ModelError:
        return ModelError(
            f"{self.name} gives only its chosen boxes. Tuning needs all its scores: leave out that last step"
        )

    def check(self, side: int) -> None:
        """Refuses a detector that tuning cannot use, before any long work."""
        device = next(self.module.parameters(), torch.zeros(())).device
        _, scores = self.candidates(torch.full((2, 3, side, side), 0.5, device=device, requires_grad=True))
        if not scores.requires_grad:
            raise ModelError(f"no gradient passes through {self.name}. Take any no_grad or detach out of its forward")

    def loss(self, images: Tensor, objects: Tensor, labels: Sequence[str]) -> Tensor:
        """The mean loss by missed objects and false ones. `objects` has rows as in crops.py, which number `labels`."""
        edges, by_class = self.candidates(images)
        scores = torch.stack([by_class[..., self.numbers_of(label)].amax(-1) for label in labels], dim=-1)
        doubles = _DOUBLES if self.layout.needs_nms else 1
        of_each_image = zip(edges.clamp(0, max(images.shape[2:])), scores, objects, strict=True)
        return torch.stack([misses_and_mistakes(*parts, doubles) for parts in of_each_image]).mean()


def misses_and_mistakes(edges: Tensor, scores: Tensor, objects: Tensor, doubles: int) -> Tensor:
    """A cross-entropy of one image: each object's best candidates should score high, and those on no object low."""
    objects = objects[objects[:, 4] >= 0]
    labels, is_needed = objects[:, 4].long(), objects[:, 5] == 0
    matches = ((_iou(edges, objects[:, :4]) - _MATCH) / _SLOPE).sigmoid()

    found = (scores[:, labels] * matches)[:, is_needed].topk(min(doubles, len(edges)), dim=0).values
    misses = -torch.log((found + _HOPELESS) / (1 + _HOPELESS)).sum()

    same_label = F.one_hot(labels, scores.shape[1]).to(scores)
    false = scores * (1 - matches.detach() @ same_label).clamp(min=0)
    # Weighting by the score, as the focal loss does, keeps thousands of faint candidates from adding up.
    mistakes = -(false.detach() * torch.log((1 - false + _HOPELESS) / (1 + _HOPELESS))).sum()
    return (misses + mistakes) / doubles


def _iou(first: Tensor, second: Tensor) -> Tensor:
    """As `detection.boxes.iou`, with gradients."""
    rows, columns = first[:, None], second[None]
    sides = (torch.minimum(rows[..., 2:], columns[..., 2:]) - torch.maximum(rows[..., :2], columns[..., :2])).relu()
    shared = _area(sides)
    areas = _area(rows[..., 2:] - rows[..., :2]) + _area(columns[..., 2:] - columns[..., :2])
    return shared / (areas - shared).clamp(min=1e-6)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def open_frozen(given: str) -> nn.Module:
    """The module that FILE.py:NAME or MODULE:NAME names, in evaluation mode, with no weights to train."""
    how = "Tuning needs gradients, so give the detector in PyTorch: FILE.py:NAME, where NAME is a torch.nn.Module"
    if not re.fullmatch(r".+:\w+", given):
        raise ModelError(f"{given} names no module. {how}")
    try:
        module = import_callable(given)
    except FairweatherError:
        raise
    except Exception as error:  # It is the user's code, which may raise anything.
        raise ModelError(f"the detector {given} cannot be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"{given} is a {type(module).__name__}. {how}")
    for weight in module.parameters():  # TorchScript has no requires_grad_ of its own.
        weight.requires_grad_(False)
    with suppress(NotImplementedError):  # An exported program stays in the mode that it was exported in.
        module.eval()
    return module


def weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor):
            digest.update(tensor.float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
