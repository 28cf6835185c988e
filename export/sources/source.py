"""What a build starts from: a known network's checkpoint, an ONNX file or any module, as RGB in [0, 1] at any size."""

from __future__ import annotations

import hashlib
import logging
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

import networks
from export.sources.adapter import Adapted
from export.sources.conventions import Conventions
from export.sources.onnx_files import check_weight_size
from export.sources.onnx_network import OnnxNetwork
from export.sources.wrapper import Wrapper, copy_of
from networks.terms import joined
from runtime.bundle.folder import is_bundle
from runtime.errors import ModelError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


@dataclass(frozen=True)
class Source:
    network: nn.Module
    name: str
    sha256: str
    #: A cache key that covers all that decides the network's results. A module has none: its code can be anything.
    identity: str | None
    #: The key that the weights stood under in a checkpoint.
    wrapper: str | None = None
    fixed_size: Size | None = None
    is_onnx_file: bool = False
    #: The user's module, if `network` is our own implementation of it. The gate then takes this one as the reference.
    original: nn.Module | None = None

    @property
    def is_users_own(self) -> bool:
        return isinstance(self.network, Adapted)

    @property
    def terms(self) -> str | None:
        """The licence terms of the known networks and ONNX files within the model."""
        modules = (self.original or self.network).modules()
        return joined(module.terms for module in modules if isinstance(module, networks.Network | OnnxNetwork))


def open_source(model: str | Path | nn.Module, conventions: Conventions) -> Source:
    if isinstance(model, nn.Module):
        source = _from_module(model, conventions)
    elif not isinstance(model, str | Path):
        way = "Wrap it in a torch.nn.Module" if callable(model) else "Load the weights into their module, or save them"
        raise ModelError(f"a model is a torch.nn.Module or the path of a file, not a {type(model).__name__}. {way}")
    elif Path(model).suffix.lower() == ".onnx":
        file = OnnxNetwork(Path(model), conventions)
        adapted = Adapted(file, replace(conventions, layout=file.layout, output=None))
        identity = f"{file.sha256} {asdict(conventions)}"
        source = Source(adapted, Path(model).name, file.sha256, identity, fixed_size=file.fixed_size, is_onnx_file=True)
    elif is_bundle(model) and model not in networks.BUILT_IN:
        raise ModelError(f"{model} is a bundle, and a model is needed here. To add an engine to it, leave --out out")
    else:
        found = networks.open_checkpoint(model)
        if conventions != Conventions():
            given = Conventions().options_for(conventions)
            raise ModelError(f"{found.network.name} has its own range, order and padding; leave out {given}")
        source = Source(found.network, found.network.name, found.sha256, found.identity, found.wrapper)
    check_weight_size(source.name, sum(tensor.nbytes for tensor in source.network.parameters()))
    return source


def _from_module(module: nn.Module, conventions: Conventions) -> Source:
    if conventions.stable_sorts:
        raise ModelError("stable_sorts is for ONNX files; in a module, call sort with stable=True")
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    uncompiled = getattr(module, "_orig_mod", module)  # Where torch.compile keeps the module that it was given.
    network = copy_of(uncompiled).to("cpu", torch.float32)
    with suppress(NotImplementedError):  # The module of an exported program stays in the mode that it was exported in.
        network.eval()
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        digest.update(name.encode() + (tensor.numpy().tobytes() if isinstance(tensor, Tensor) else b""))
    source = Source(Adapted(network, conventions), type(network).__name__, digest.hexdigest(), None)
    known = None if isinstance(network, networks.Network) else networks.recognised(network)
    return _in_our_form(source, network, known, conventions) if known else source


def _in_our_form(source: Source, module: nn.Module, known: networks.Network, conventions: Conventions) -> Source:
    """Takes our implementation, which has the fast lowerings, if it gives the module's own result in float64."""
    padded = replace(conventions, size_multiple=math.lcm(conventions.size_multiple, known.side_multiple))
    ours = Adapted(known, Conventions(size_multiple=padded.size_multiple))
    image = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    with torch.no_grad():
        expected = copy_of(ours).double()(image)
        # Some authors' networks take -1 to 1 and give 0 to 1, which no value range describes.
        for theirs in (Adapted(module, padded), Adapted(_Centred(module), padded)):
            with suppress(Exception):  # The user's code may not run in float64, or at this size.
                if torch.allclose(copy_of(theirs).double()(image), expected, atol=1e-6):
                    given = ", given -1 to 1," if isinstance(theirs.wrapped, _Centred) else ""
                    logger.info(f"{source.name}{given} has the results of {known.name}, so it gets its fast forms")
                    return replace(source, network=ours, original=theirs)
    logger.info(f"{source.name} has the weights of {known.name} but gives other results, so it is built as it is")
    return source


class _Centred(Wrapper):
    def forward(self, image: Tensor) -> Tensor:
        return self.wrapped(2 * image - 1)
