"""Reading every set of tensors out of a checkpoint file, wherever it is nested, without running the file's code."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from networks import pickles

LARGEST_FILE = 8 << 30
#: Each kind of file that holds a program, and the call that opens it as a module.
_TORCHSCRIPT = ("a TorchScript file", "torch.jit.load({!r})")
_PT2 = ("a .pt2 file", "torch.export.load({!r}).module()")
#: The members of an archive that show it to be such a file.
_PROGRAMS = {"constants.pkl": _TORCHSCRIPT, "archive_format": _PT2, "serialized_exported_program.json": _PT2}
#: The counters that the profiler thop leaves in a module.
_COUNTERS = re.compile(r"(^|\.)total_(ops|params)$")
#: What torch.compile adds to a module's keys.
_COMPILED = "_orig_mod."
#: Tensors are looked for under at most this many nested containers.
_DEEPEST = 32

Tensors = dict[str, Tensor]


class CheckpointError(OSError):
    """A checkpoint that cannot be used. An OSError, like Pillow's for a bad image: commands report it as one."""


def read_tensors(path: Path) -> dict[str, Tensors]:
    """Each dictionary of tensors, by the keys that lead to it, joined with dots."""
    content = _read(path)
    groups = dict(_groups(content, (), set()))
    if groups:
        return groups
    if isinstance(content, Mapping) and {"param_groups", "optimizer", "optimizers"} & set(content):
        raise CheckpointError("holds an optimiser's state and no weights; give the network's own file")
    raise CheckpointError(f"holds a {type(content).__name__} with no weights in it")


def tidied(state: Mapping[Any, Any]) -> Tensors:
    """The tensors of a state dict, without what thop and torch.compile add to it."""
    tensors = ((key, value) for key, value in state.items() if isinstance(key, str) and isinstance(value, Tensor))
    return {key.replace(_COMPILED, ""): value.detach() for key, value in tensors if not _COUNTERS.search(key)}


def _groups(content: object, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Tensors]]:
    if not isinstance(content, Mapping | list | tuple) or id(content) in seen or len(keys) > _DEEPEST:
        return
    seen.add(id(content))
    items = content if isinstance(content, Mapping) else {str(index): item for index, item in enumerate(content)}
    if "param_groups" in items:  # An optimiser's state.
        return
    is_module = isinstance(content, pickles.Inert) and "_modules" in content
    tensors = tidied(dict(_state_of(content, "", seen)) if is_module else items)
    if tensors:
        yield ".".join(keys), tensors
    if not is_module:
        for key, value in items.items():
            yield from _groups(value, (*keys, str(key)), seen)


def _state_of(module: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The state dict of a module that was saved whole."""
    seen.add(id(module))
    for name, value in (*module.get("_parameters", {}).items(), *module.get("_buffers", {}).items()):
        if name not in module.get("_non_persistent_buffers_set", ()):
            yield f"{prefix}{name}", value
    for name, child in module.get("_modules", {}).items():
        if isinstance(child, pickles.Inert) and id(child) not in seen:
            yield from _state_of(child, f"{prefix}{name}.", seen)


def _read(path: Path) -> object:
    import safetensors.torch

    if not path.is_file():
        raise CheckpointError("is not a file")
    if path.stat().st_size > LARGEST_FILE:
        raise CheckpointError(f"is larger than the limit of {LARGEST_FILE >> 30} GiB")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            is_archive = file.peek().startswith(b"PK\x03\x04")
            if is_archive:
                _refuse_a_program(path)
            # The older format is read from memory: from a file, PyTorch would first try to unpack it as a tar.
            source = file if is_archive else io.BytesIO(file.read())
            return torch.load(source, map_location="cpu", pickle_module=pickles, weights_only=False)
    except (CheckpointError, PermissionError):
        raise
    except pickles.WouldRunCode as error:
        raise CheckpointError(
            f"would run code when loaded ({error}), so it is refused; "
            "save the weights alone with torch.save(model.state_dict(), path)"
        ) from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise CheckpointError("is truncated, damaged or not a checkpoint; copy or download it again") from error


def _refuse_a_program(path: Path) -> None:
    """Refuses TorchScript and .pt2 files.

    It lists the archive with PyTorch's own reader, since `torch.load` runs whatever that reader takes for TorchScript.
    """
    with path.open("rb") as file:
        members = torch._C.PyTorchFileReader(file).get_all_records()
    programs = [_PROGRAMS[name] for name in members if name in _PROGRAMS]
    if programs:
        kind, call = programs[0]
        raise CheckpointError(
            f"is {kind}, which cannot be opened without running its code. If you trust it, pass it from Python: "
            f"export.build_bundle({call.format(str(path))}, 'bundle')"
        )
