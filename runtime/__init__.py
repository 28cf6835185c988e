"""Reads a bundle, checks it, and restores frames. It needs neither PyTorch nor the onnx package."""

import importlib
from typing import TYPE_CHECKING, Any

from runtime.errors import (
    BackendError,
    BundleError,
    FairweatherError,
    FrameError,
    ModelError,
    NonFiniteError,
    ParityError,
)

if TYPE_CHECKING:
    from runtime.camera import Camera
    from runtime.fit import restore_picture
    from runtime.live import LivePipeline
    from runtime.restorer import Restorer
    from runtime.video.video_restorer import VideoRestorer

__all__ = [
    "BackendError",
    "BundleError",
    "Camera",
    "FairweatherError",
    "FrameError",
    "LivePipeline",
    "ModelError",
    "NonFiniteError",
    "ParityError",
    "Restorer",
    "VideoRestorer",
    "restore_picture",
]
#: Imported when first used, so that the CUDA code can be checked on a machine that has little but NumPy.
_MODULES = {
    "Camera": "runtime.camera",
    "restore_picture": "runtime.fit",
    "LivePipeline": "runtime.live",
    "Restorer": "runtime.restorer",
    "VideoRestorer": "runtime.video.video_restorer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'runtime' has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(_MODULES[name]), name)
    return found
