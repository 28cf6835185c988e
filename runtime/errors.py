"""The faults that a user can cause, and how a command reports them."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from typing import NoReturn


class FairweatherError(Exception):
    """The message says what was found, what was expected and what to do."""


class BundleError(FairweatherError):
    """A bundle that is damaged, or not made for this machine."""


class BackendError(FairweatherError):
    """A backend that cannot be used, or that failed."""


class FrameError(FairweatherError, ValueError):
    """A frame, or a file of frames, that cannot be taken."""


class NonFiniteError(FairweatherError):
    """The network gave NaN or infinity for a frame."""


class ParityError(FairweatherError):
    """A result that is too far from PyTorch's."""


#: The extra that provides each module which the base install lacks.
_EXTRAS = {
    **dict.fromkeys(("torch", "onnx", "onnx_ir", "onnxscript", "safetensors", "scipy", "skimage"), "build"),
    **dict.fromkeys(("tensorboard", "huggingface_hub"), "train"),
    "matplotlib": "build",
    "polygraphy": "engine",
    "onnxruntime": "cpu",
    "av": "video",
}


def install_hint(extra: str) -> str:
    return f'in the fairweather checkout, run: pip install ".[{extra}]"'


def run_command(main: Callable[[], object]) -> NoReturn:
    """Log to standard error, and turn a user's fault into one message and exit status 1."""
    logger = logging.getLogger("fairweather")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        main()
    except (FairweatherError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        sys.exit(f"error: {error.name} is not installed; {install_hint(extra)}")
    except MemoryError as error:
        sys.exit(f"error: out of memory: {error}".removesuffix(": "))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
