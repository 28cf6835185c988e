"""PyTorch's result for a frame, and its noise floor: how far that moves when sorts reorder near-equal values."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

import numpy as np
import torch
from torch import nn

from export.code_hash import code_sha256
from export.parity.sort_noise import HalfKeySorts, Ties
from export.sources.blame import place_of
from export.sources.sort_watcher import SortWatcher
from networks import restore_frame
from runtime.bundle import parity
from runtime.cache import cache_entry, read_from_cache, write_to_cache
from runtime.errors import FairweatherError, ModelError, NonFiniteError
from runtime.frames import Frame, Size


@contextmanager
def explained(frame: Frame) -> Iterator[None]:
    """Turns whatever a model raises on this frame into an error with a message for the user."""
    try:
        yield
    except (FairweatherError, MemoryError):
        raise
    except FloatingPointError as error:
        raise NonFiniteError("the model gives NaN or infinity by itself, in FP32") from error
    except torch.OutOfMemoryError as error:
        raise MemoryError('the GPU cannot hold the reference; run it on the CPU: CUDA_VISIBLE_DEVICES=""') from error
    except Exception as error:  # It is the user's own code, or ONNX Runtime's.
        size = Size.of(frame)
        if "allocate" in str(error):
            raise MemoryError(f"the reference does not fit at {size}") from error
        reason = f"{type(error).__name__}: {error}"
        raise ModelError(f"the model fails on a frame of {size}{place_of(error)}: {reason}") from error


class Reference:
    def __init__(self, network: nn.Module, identity: str | None) -> None:
        """`identity` stands for the weights, in the cache of results. With none, nothing is cached."""
        self.network = network
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.identity = identity and f"{identity} {code_sha256()} {self.device}"

    def answer(
        self, frame: Frame, objects: Sequence[parity.Box] = (), is_built_in: bool = False
    ) -> tuple[Frame, parity.Measures]:
        """The restored frame, and the floor of each measure. They are cached only for a built-in frame."""
        if self.identity is None or not is_built_in:
            return self._compute(frame, objects)
        pixels = hashlib.sha256(frame.tobytes()).hexdigest()
        path = cache_entry("built-in", f"{self.identity} {frame.shape} {objects} {pixels}")
        stored = read_from_cache(path)
        if stored:
            with np.load(io.BytesIO(stored)) as saved:
                return saved["restored"], json.loads(str(saved["floor"]))
        restored, floor = self._compute(frame, objects)
        content = io.BytesIO()
        np.savez_compressed(content, restored=restored, floor=json.dumps(floor))
        write_to_cache(path, content.getvalue())
        return restored, floor

    def _compute(self, frame: Frame, objects: Sequence[parity.Box]) -> tuple[Frame, parity.Measures]:
        def run(mode: SortWatcher) -> Frame:
            with explained(frame), mode, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return restore_frame(self.network, frame)

        self.network.to(self.device)
        try:
            watcher = SortWatcher()
            restored = run(watcher)
            others = [run(HalfKeySorts(ties)) for ties in get_args(Ties)] if watcher.sorts else [restored]
        finally:
            self.network.cpu()
        objects = parity.enlarge_boxes(objects, len(restored) // len(frame))
        return restored, parity.worst(parity.measure(other, restored, objects) for other in others)
