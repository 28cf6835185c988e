"""PyTorch's answer for a frame, and its noise floor: how far it moves when only its sorts' ties fall otherwise."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from networks import restore_frame
from runtime import parity
from runtime.errors import NonFiniteError
from runtime.files import cache_folder, write_to_cache
from runtime.images import Frame

Ties = Literal["in order", "reversed", "shuffled"]
_FLOOR_RUNS: tuple[Ties, ...] = ("in order", "reversed", "shuffled")


class _SortWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sorts = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in (torch.sort, Tensor.sort):
            self.sorts += 1
            return self.sort(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def sort(self, values: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
        return values.sort(dim, descending)


class HalfKeySorts(_SortWatcher):
    """Within it, every sort compares keys rounded to FP16. The values that it returns are not rounded."""

    def __init__(self, ties: Ties, seed: int = 0) -> None:
        super().__init__()
        self.ties, self.generator = ties, torch.Generator().manual_seed(seed)

    def sort(self, values: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
        keys, length = (-values if descending else values).half().transpose(dim, -1), values.shape[dim]
        visit = torch.randperm(length, generator=self.generator) if self.ties == "shuffled" else torch.arange(length)
        visit = (visit.flip(0) if self.ties == "reversed" else visit).to(values.device)
        order = visit[_stable_argsort(keys[..., visit])].transpose(dim, -1)
        return torch.return_types.sort((values.gather(dim, order), order))


def _stable_argsort(keys: Tensor) -> Tensor:
    if keys.is_cuda:
        return keys.argsort(stable=True)
    # As integers of the same order, for NumPy's radix sort: several times faster than PyTorch's on a CPU.
    bits = (keys + 0).contiguous().view(torch.int16).numpy()
    return torch.from_numpy(np.argsort(bits ^ ((bits >> 15) & 0x7FFF), kind="stable"))


class Reference:
    def __init__(self, network: nn.Module, identity: str) -> None:
        """`identity` stands for the weights and the code, in the cache of results."""
        self.network = network
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.identity = f"{identity} {torch.__version__} {self.device}"

    def answer(self, frame: Frame, objects: Sequence[parity.Box] = ()) -> tuple[Frame, parity.Measures]:
        """The restored frame, and the floor of each measure."""
        key = hashlib.sha256(f"{self.identity} {frame.shape} {objects}".encode() + frame.tobytes()).hexdigest()
        path = cache_folder("references") / f"{key}.npz"
        try:
            with np.load(path) as saved:
                return saved["restored"], json.loads(str(saved["floor"]))
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            restored, floor = self._compute(frame, objects)
        np.savez_compressed(content := io.BytesIO(), restored=restored, floor=json.dumps(floor))
        write_to_cache(path, content.getvalue())
        return restored, floor

    def _compute(self, frame: Frame, objects: Sequence[parity.Box]) -> tuple[Frame, parity.Measures]:
        def run(mode: _SortWatcher) -> Frame:
            with mode, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return restore_frame(self.network, frame)

        self.network.to(self.device)
        try:
            restored = run(watcher := _SortWatcher())
            others = [run(HalfKeySorts(ties)) for ties in _FLOOR_RUNS] if watcher.sorts else [restored]
        except FloatingPointError as error:
            raise NonFiniteError("the checkpoint gives NaN or infinity in PyTorch itself, in FP32") from error
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                'the GPU cannot hold the reference; run it on the CPU: CUDA_VISIBLE_DEVICES=""'
            ) from error
        finally:
            self.network.cpu()
        return restored, parity.worst(parity.measure(other, restored, objects) for other in others)
