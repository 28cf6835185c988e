"""Sorts whose keys are rounded to FP16 and whose ties fall otherwise: the noise that sets the parity floor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from export.passes.shorten_sorts import STABLE, axis_of, sorts
from export.sources.sort_watcher import ARGSORTS, TOPKS, SortWatcher
from onnx_graphs import FLOAT, HALF, Builder, inputs_of, name_of, shape_of, tidy

Ties = Literal["in order", "reversed", "shuffled"]


class HalfKeySorts(SortWatcher):
    """Within it, every sort compares keys rounded to FP16. The values that it returns are not rounded."""

    def __init__(self, ties: Ties, seed: int = 0) -> None:
        super().__init__()
        self.ties, self.generator = ties, torch.Generator().manual_seed(seed)

    def sort(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if func in TOPKS:
            return self._top_k(*args, **kwargs)
        found = self._sort(*args, **kwargs)
        return found.indices if func in ARGSORTS else found

    def disturb_graph(self, graph: Callable[[], ir.Model]) -> ir.Model:
        return self.reorder_ties(graph().clone(), rounds_keys=True)

    def reorder_ties(self, model: ir.Model, rounds_keys: bool) -> ir.Model:
        """Makes each TopK meet its keys in another order, in place, and rounds them to FP16 if asked."""
        for node in sorts(model):
            op = Builder(model.graph, f"{name_of(node)}/noise")
            keys, axis = inputs_of(node)[0], axis_of(node)
            visit = op.constant(self._visit(shape_of(keys)[axis], STABLE in node.metadata_props).numpy(), np.int64)
            visited = op("Gather", keys, visit, axis=axis)
            if rounds_keys and keys.dtype == FLOAT:
                visited = op.cast(op.cast(visited, HALF), FLOAT)
            largest = node.attributes.get_int("largest", 1)
            _, places = op.multiple(2, "TopK", visited, node.inputs[1], axis=axis, largest=largest)
            order = op("Gather", visit, places)
            op.replace(node, op("GatherElements", keys, order, axis=axis), order)
        return tidy(model)

    def _visit(self, length: int, stable: bool) -> Tensor:
        """The order in which a sort meets its keys. The sort itself is stable, so ties come out in this order."""
        if stable or self.ties == "in order":
            return torch.arange(length)
        if self.ties == "shuffled":
            return torch.randperm(length, generator=self.generator)
        return torch.arange(length).flip(0)

    def _sort(self, input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
        keys, visit = input.transpose(dim, -1), self._visit(input.shape[dim], stable).to(input.device)
        keys = keys.half() if keys.is_floating_point() else keys
        order = visit[_stable_argsort(keys[..., visit], descending)].transpose(dim, -1)
        return torch.return_types.sort((input.gather(dim, order), order))

    def _top_k(self, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        values, order = self._sort(input, dim, largest)
        return torch.return_types.topk((values.narrow(dim, 0, k), order.narrow(dim, 0, k)))


def _stable_argsort(keys: Tensor, descending: bool) -> Tensor:
    if keys.is_cuda or keys.dtype != torch.float16:
        return keys.argsort(stable=True, descending=descending)
    # Map the keys to int16 values of the same order. NumPy's radix sort of those is several times PyTorch's speed.
    ascending = (-keys if descending else keys) + 0  # Adding zero turns -0 into 0.
    bits = ascending.contiguous().view(torch.int16).numpy()
    integers = bits ^ ((bits >> 15) & 0x7FFF)  # A negative float has its magnitude's bits inverted.
    return torch.from_numpy(np.argsort(integers, kind="stable"))
