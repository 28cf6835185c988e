"""Reads a bundle, checks it, and restores frames. It needs neither PyTorch nor the onnx package."""

from runtime.camera import Camera
from runtime.errors import (
    BackendError,
    BundleError,
    FairweatherError,
    FrameError,
    ModelError,
    NonFiniteError,
    ParityError,
)
from runtime.fit import restore_picture
from runtime.live import LivePipeline
from runtime.restorer import Restorer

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
    "restore_picture",
]
