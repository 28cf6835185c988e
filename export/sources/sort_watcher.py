"""Seeing a model's sorts as it runs, in PyTorch or inside an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

#: The watcher that the running code is within, for sorts that PyTorch cannot see.
ACTIVE_WATCHER: ContextVar[SortWatcher | None] = ContextVar("watcher", default=None)

SORTS, ARGSORTS, TOPKS = ((getattr(torch, name), getattr(Tensor, name)) for name in ("sort", "argsort", "topk"))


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
        is_sort = func in (*SORTS, *ARGSORTS, *TOPKS)
        self.sorts += is_sort
        return self.sort(func, *args, **kwargs or {}) if is_sort else func(*args, **kwargs or {})

    def sort(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def disturb_graph(self, graph: Callable[[], ir.Model]) -> ir.Model | None:
        """For a model that sorts in ONNX: the graph to run in its place, if any."""
        self.sorts += 1
        return None
