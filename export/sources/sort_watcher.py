"""Seeing a model's sorts as it runs, in PyTorch or inside an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

#: The watcher whose `with` block is running. An ONNX file reports its sorts to it, since PyTorch cannot see them.
ACTIVE_WATCHER: ContextVar[SortWatcher | None] = ContextVar("watcher", default=None)

SORTS = (torch.sort, Tensor.sort)
ARGSORTS = (torch.argsort, Tensor.argsort)
TOPKS = (torch.topk, Tensor.topk)


class SortWatcher(TorchFunctionMode):
    """Counts the sorts that run within it."""

    def __init__(self) -> None:
        super().__init__()
        self.sorts = 0

    def __enter__(self) -> SortWatcher:
        self._token = ACTIVE_WATCHER.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        ACTIVE_WATCHER.reset(self._token)
        super().__exit__(*exception)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in (*SORTS, *ARGSORTS, *TOPKS):
            return func(*args, **kwargs)
        self.sorts += 1
        return self.sort(func, *args, **kwargs)

    def sort(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def disturb_graph(self, graph: Callable[[], ir.Model]) -> ir.Model | None:
        """For a model that sorts in ONNX: the graph to run in its place, if any."""
        self.sorts += 1
        return None
