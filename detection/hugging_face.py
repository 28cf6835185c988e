"""A detector from Hugging Face, as a function from a frame to its boxes."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from detection.boxes import Box
from detection.classes import numbered_names
from runtime import ModelError
from runtime.frames import Frame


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
    is_detr = config.model_type == "detr"
    if is_detr and getattr(config.backbone_config, "backbone", None) == "resnet50" and not config.dilation:
        config.backbone_config = transformers.ResNetConfig.from_dict({"out_features": ["stage4"]})
        renames = _resnet_names()
    load = transformers.AutoModelForObjectDetection.from_pretrained
    model, report = load(name, config=config, key_mapping=renames, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} weights, such as {min(report['missing_keys'])}")
    return model.eval()


class TransformersModel:
    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(name)
            self.model = _load_model(name)
        except (OSError, ValueError, ImportError) as error:
            raise ModelError(f"the detector {name} cannot be loaded from Hugging Face or a folder: {error}") from error
        self.names = numbered_names(self.model.config.id2label)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, frame: Frame) -> list[Box]:
        inputs = self.processor(images=frame, return_tensors="pt", input_data_format="channels_last")
        with torch.inference_mode():
            outputs = self.model(**inputs.to(self.model.device))
        (found,) = self.processor.post_process_object_detection(outputs, threshold=0, target_sizes=[frame.shape[:2]])
        parts = (found[key].tolist() for key in ("labels", "boxes", "scores"))
        return [Box(self.names[label], tuple(edges), score) for label, edges, score in zip(*parts, strict=True)]
