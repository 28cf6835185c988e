"""What a build starts from: a known network's checkpoint, an ONNX file or any module, as RGB in [0, 1] at any size."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import networks
from export.sources.conventions import Conventions
from export.sources.onnx_files import check_weight_size
from export.sources.onnx_network import OnnxNetwork
from export.sources.wrapper import Wrapper, copy_of
from networks.base import pad_to
from runtime.bundle.folder import is_bundle
from runtime.errors import ModelError
from runtime.frames import LARGEST_SCALE, Size


@dataclass(frozen=True)
class Source:
    network: nn.Module
    name: str
    sha256: str
    #: Stands for all that decides the network's results. A module has none: its code can be anything.
    identity: str | None
    #: The key that the weights stood under in a checkpoint.
    wrapper: str | None = None
    fixed_size: Size | None = None
    is_onnx_file: bool = False

    @property
    def is_users_own(self) -> bool:
        return isinstance(self.network, _Adapted)


class _Adapted(Wrapper):
    def __init__(self, network: nn.Module, conventions: Conventions) -> None:
        super().__init__(network)
        self.conventions = conventions

    def forward(self, image: Tensor) -> Tensor:
        (black, white), swaps = self.conventions.value_range, self.conventions.channel_order == "bgr"
        scales = (black, white) != (0, 1)
        x = pad_to(image[:, [2, 1, 0]] if swaps else image, self.conventions.size_multiple)
        result = self.wrapped(x * (white - black) + black if scales else x.clone())  # A copy: it may work in place.
        scale = _scale_of(result, x)
        result = result[..., : scale * image.shape[2], : scale * image.shape[3]]
        result = (result - black) / (white - black) if scales else result
        return result[:, [2, 1, 0]] if swaps else result


def _scale_of(result: object, image: Tensor) -> int:
    if not isinstance(result, Tensor):
        raise ModelError(f"the model must return one picture, not a {type(result).__name__}; wrap it to pick one")
    for scale in range(1, LARGEST_SCALE + 1):
        if result.shape == (1, 3, scale * image.shape[2], scale * image.shape[3]):
            return scale
    raise ModelError(
        f"the model turns {list(image.shape)} into {list(result.shape)}, which is not that picture at 1 to "
        f"{LARGEST_SCALE} times its size. If its sides must be a multiple of something, give --size-multiple"
    )


def open_source(model: str | Path | nn.Module, conventions: Conventions) -> Source:
    if isinstance(model, nn.Module):
        source = _from_module(model, conventions)
    elif Path(model).suffix.lower() == ".onnx":
        file = OnnxNetwork(Path(model), conventions.stable_sorts)
        adapted, identity = _Adapted(file, conventions), f"{file.sha256} {conventions!r}"
        source = Source(adapted, Path(model).name, file.sha256, identity, fixed_size=file.fixed_size, is_onnx_file=True)
    elif is_bundle(model) and model not in networks.BUILT_IN:
        raise ModelError(f"{model} is a bundle, and a model is needed here. To add an engine to it, leave --out out")
    else:
        found = networks.open_checkpoint(model)
        if conventions != Conventions():
            raise ModelError(f"{found.network.name} has its own range, order and padding; those options are for ONNX")
        source = Source(found.network, found.network.name, found.sha256, found.sha256, found.wrapper)
    check_weight_size(source.name, sum(tensor.nbytes for tensor in source.network.parameters()))
    return source


def _from_module(module: nn.Module, conventions: Conventions) -> Source:
    if conventions.stable_sorts:
        raise ModelError("stable_sorts is for ONNX files; in a module, call sort with stable=True")
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    network, digest = copy_of(getattr(module, "_orig_mod", module)).to("cpu", torch.float32).eval(), hashlib.sha256()
    for name, tensor in network.state_dict().items():
        digest.update(name.encode() + (tensor.numpy().tobytes() if isinstance(tensor, Tensor) else b""))
    return Source(_Adapted(network, conventions).eval(), type(network).__name__, digest.hexdigest(), None)
