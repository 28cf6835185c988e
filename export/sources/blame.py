"""Where in a user's model something went wrong."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn

from export.sources.wrapper import Wrapper, own_name

_NOT_THE_USERS = (Path(torch.__file__).parent, Path(__file__).parents[1], Path(contextlib.__file__))


def place_in(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Such as " in body.2 (Conv2d), at model.py line 40", from a stack with its outermost frame first; or nothing."""
    names: dict[nn.Module, str] = {}
    module, lines = None, []
    for frame, number in frames:
        owner = frame.f_locals.get("self")
        if isinstance(owner, Wrapper) and not names:
            names = {child: own_name(name) for name, child in owner.named_modules()}
        if isinstance(owner, nn.Module) and owner in names and not isinstance(owner, Wrapper):
            module = names[owner], type(owner).__name__
        if module:
            lines.append((Path(frame.f_code.co_filename), number))
    return _place(module, lines)


def place_of(error: BaseException) -> str:
    return place_in(traceback.walk_tb(error.__traceback__))


def place_of_traced(notes: Mapping[str, Any]) -> str:
    """As `place_in`, from the metadata of a node that torch.export made."""
    modules = [(own_name(name), kind.rpartition(".")[2]) for name, kind in notes.get("nn_module_stack", {}).values()]
    lines = re.findall(r'File "(.+)", line (\d+)', notes.get("stack_trace") or "")
    return _place(modules[-1] if modules else None, [(Path(file), int(number)) for file, number in lines])


def _place(module: tuple[str, str] | None, lines: Sequence[tuple[Path, int]]) -> str:
    if module is None:
        return ""
    name, kind = module
    place = f" in {name} ({kind})" if name else f" in {kind}"
    for path, number in reversed(lines):
        if not any(path.is_relative_to(library) for library in _NOT_THE_USERS):
            return f"{place}, at {path.name} line {number}"
    return place
