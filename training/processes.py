"""One process, or several under torchrun."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

_Result = TypeVar("_Result")
#: The others wait this long while the leader validates, or runs the gate.
_PATIENCE = timedelta(hours=3)


@dataclass(frozen=True)
class Process:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def whole_batch(self, least: int) -> int:
        """The smallest batch of at least that size which the processes can share."""
        return math.ceil(least / self.count) * self.count

    def wait_for_all(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def from_leader(self, work: Callable[[], _Result]) -> _Result:
        """Only the leader does the work. All get its result."""
        result: list[Any] = [work() if self.leads else None]
        if self.count > 1:
            distributed.broadcast_object_list(result)
        return result[0]


@contextmanager
def this_process() -> Iterator[Process]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ:
        yield Process(device)
        return
    owns_the_group = not distributed.is_initialized()
    if owns_the_group:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Process(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if owns_the_group:
            distributed.destroy_process_group()
