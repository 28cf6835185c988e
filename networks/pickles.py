"""Unpickling that runs none of a file's code.

The only functions that it ever calls are PyTorch's for rebuilding a tensor. Any other object that a training script
saved beside the weights becomes an `Inert`, which keeps what it is given and does nothing. `torch.load` takes this
module as its `pickle_module`.
"""

from __future__ import annotations

import pickle
from collections import OrderedDict
from typing import IO, Any

import torch

_REBUILDERS = {f"_rebuild_{name}" for name in ("tensor", "tensor_v2", "tensor_v3", "parameter", "parameter_with_state")}
#: The functions of these libraries are taken to make only data. A file that calls any other function is refused.
_DATA_LIBRARIES = {"_codecs", "collections", "copy_reg", "copyreg", "datetime", "numpy", "pandas", "pathlib", "torch"}
_DATA_BUILT_INS = {"bytearray", "bytes", "complex", "dict", "frozenset", "getattr", "list", "object", "range", "set"}
_DATA_BUILT_INS |= {"slice", "tuple", "xrange"}


class WouldRunCode(pickle.UnpicklingError):
    """The file calls a function that does more than make data. The error's argument names it."""


class Inert(dict[Any, Any]):
    """Stands in for any object in the file. It holds that object's items and attributes as a dictionary."""

    stands_for, is_data = "", True

    def __init__(self, *_: object, **__: object) -> None:
        if not self.is_data:
            raise WouldRunCode(self.stands_for)

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.update(state)

    def __call__(self, *_: object) -> None:
        raise WouldRunCode(self.stands_for)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: object) -> None:
        self[len(self)] = item

    def extend(self, items: list[object]) -> None:
        for item in items:
            self.append(item)


class Unpickler(pickle.Unpickler):
    def load(self) -> Any:
        """Skips the modules' source code in PyTorch's older format, which its loader can be made to write to a file."""
        stored = getattr(self, "persistent_load", None)
        if stored is not None:
            self.persistent_load = lambda key: key[1] if key[0] in ("module", b"module") else stored(key)  # type: ignore[method-assign]
        return super().load()

    def find_class(self, module: str, name: str) -> Any:
        """Each function and class that it gives is made anew, since a pickle can also set their attributes."""
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _REBUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):  # A subclass, or a tensor with attributes.
            return lambda rebuild, _, arguments, __: rebuild(*arguments)
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return type("Bytes", (), {"dtype": torch.uint8})
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        package = module.partition(".")[0]
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
        is_data = package in _DATA_LIBRARIES or (is_class and name != "Popen")
        is_data |= package in ("builtins", "__builtin__") and name in _DATA_BUILT_INS
        return type("Inert", (Inert,), {"stands_for": f"{module}.{name}", "is_data": is_data})


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()
