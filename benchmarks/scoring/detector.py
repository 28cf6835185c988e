"""Does a detector see more in restored frames?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring.boxes import Box, read_boxes, score_boxes
from benchmarks.scoring.restorers import ROUNDED_REFERENCE, open_reference
from benchmarks.subjects.subject import names_a_bundle, open_subject
from runtime import FrameError, ModelError
from runtime.fit import Fit, restore_picture
from runtime.frames import Frame, Size, resize
from runtime.media.interface import read_one
from runtime.media.pairs import match_pairs
from runtime.media.sources import open_frames
from runtime.restorer import Restorer


def _resnet_names() -> dict[str, str]:
    """From timm's ResNet-50 to Transformers' own."""
    names = {}
    for theirs, ours, index in (("conv", "convolution", 0), ("bn", "normalization", 1)):
        names[rf"\.model\.{theirs}1\."] = f".model.embedder.embedder.{ours}."
        for stage in range(4):
            block, stem = rf"\.layer{stage + 1}\.(\d+)\.", rf".encoder.stages.{stage}.layers.\1."
            names |= {rf"{block}{theirs}{i + 1}\.": f"{stem}layer.{i}.{ours}." for i in range(3)}
            names[rf"{block}downsample\.{index}\."] = f"{stem}shortcut.{ours}."
    return names


def _load_model(name: str) -> Any:
    """Loads DETR onto Transformers' own ResNet. It is saved for timm's, which needs a matching torchvision."""
    config, renames = transformers.AutoConfig.from_pretrained(name), None
    if (
        config.model_type == "detr"
        and getattr(config.backbone_config, "backbone", None) == "resnet50"
        and not config.dilation
    ):
        config.backbone_config, renames = (
            transformers.ResNetConfig.from_dict({"out_features": ["stage4"]}),
            _resnet_names(),
        )
    load = transformers.AutoModelForObjectDetection.from_pretrained
    model, report = load(name, config=config, key_mapping=renames, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} weights, such as {min(report['missing_keys'])}")
    return model.eval()


class Detector:
    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(name)
            self.model = _load_model(name)
        except (OSError, ValueError, ImportError) as error:
            raise ModelError(f"the detector {name} cannot be loaded from Hugging Face or a folder: {error}") from error
        self.name, self.labels = name, {int(i): label.lower() for i, label in self.model.config.id2label.items()}
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, frame: Frame) -> list[Box]:
        inputs = self.processor(images=frame, return_tensors="pt", input_data_format="channels_last")
        with torch.inference_mode():
            outputs = self.model(**inputs.to(self.model.device))
        (found,) = self.processor.post_process_object_detection(outputs, threshold=0, target_sizes=[frame.shape[:2]])
        parts = (found[key].tolist() for key in ("labels", "boxes", "scores"))
        return [Box(self.labels[label], tuple(edges), score) for label, edges, score in zip(*parts, strict=True)]


def open_restorer(source: str, fit: Fit | None) -> tuple[str, Callable[[Frame], Frame]]:
    """A bundle on its best backend, or a model's reference at each frame's own size."""
    if names_a_bundle(source):
        restorer = Restorer(source)
        return Path(source).name, lambda frame: restore_picture(restorer, frame, fit)
    subject = open_subject(source)
    restore = open_reference(subject.whole)
    return subject.label, lambda frame: restore(frame)[ROUNDED_REFERENCE].astype("uint8")


def measure_detection(
    detector: Any,
    restorers: Mapping[str, Callable[[Frame], Frame]],
    folders: tuple[Path, Path, Path | None],
    threshold: float,
    results: Results,
) -> Table:
    """`folders` hold the frames, their boxes, and any clear frames. Every row scores the same frames."""
    images, boxes, clear = folders
    source = open_frames(images)
    twins = {pair.degraded: pair for pair in match_pairs(images, clear)[0]} if clear else {}
    truth, found = [], defaultdict(list)
    for index in tqdm(range(len(source)), desc="Detecting", unit="frame"):
        with results.leaving_out(path := images / source.name(index)):
            size = Size.of(frame := read_one(source, index).frame)
            known = read_boxes(boxes / path.relative_to(images).with_suffix(".xml"), size)
            if unknown := {box.label for box in known} - set(detector.labels.values()):
                raise FrameError(f"{detector.name} has no label {', '.join(map(repr, sorted(unknown)))}")
            if clear and path not in twins:
                raise FrameError(f"it has no one clear frame in {clear}")
            frames = {"Raw": frame, **{f"Restored: {name}": restore(frame) for name, restore in restorers.items()}}
            frames |= {"Clear": twins[path].read()[1]} if clear else {}
            seen = {name: detector(resize(x, *size)) for name, x in frames.items()}
            truth.append(known)
            for name, detections in seen.items():
                found[name].append(detections)
    if not any(truth):
        raise FrameError("\n  ".join([f"no frame of {images} has boxes in {boxes}", *results.faults[:5]]))
    rows = [{"frames": name, **score_boxes(truth, detections, threshold)} for name, detections in found.items()]
    note = (
        f"{len(truth)} frames, with {detector.name}; the multi-weather paper used YOLOv5. Errors and omissions are "
        f"false and missed detections at a confidence of {threshold:g} and an IoU of 0.5; the average confidence is "
        "of the correct ones. AP is COCO's, over the labels that the boxes have."
    )
    return Table(f"Detection on {images}", note, rows)
