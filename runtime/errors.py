"""The faults that a user can cause, and how a command reports them."""

from __future__ import annotations

import logging
import re
import shlex
import signal
import sys
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn


class FairweatherError(Exception):
    """The message says what was found, what was expected and what to do."""


class BundleError(FairweatherError):
    """A bundle that is damaged, or not made for this machine."""


class BackendError(FairweatherError):
    """A backend that cannot be used, or that failed."""


class FrameError(FairweatherError, ValueError):
    """A frame, or a file of frames, that cannot be taken."""


class ModelError(FairweatherError):
    """A model that cannot be read, run or exported."""


class NonFiniteError(FairweatherError):
    """The network gave NaN or infinity for a frame."""


class ParityError(FairweatherError):
    """A result that is too far from PyTorch's."""


#: The extra that provides each module which the base install lacks.
EXTRAS = {
    **dict.fromkeys(("torch", "onnx", "onnx_ir", "onnxscript", "safetensors", "scipy", "skimage"), "build"),
    **dict.fromkeys(("tensorboard", "huggingface_hub"), "train"),
    **dict.fromkeys(("jinja2", "psutil", "pycocotools", "tabulate", "transformers"), "benchmarks"),
    "matplotlib": "build",
    "polygraphy": "engine",
    "onnxruntime": "cpu",
    "av": "video",
    **dict.fromkeys(("mcap", "rosbags"), "recordings"),
    "ray": "ray",
}


def install_command(extra: str) -> str:
    """For this interpreter. The version is the installed one, so pip adds the extra and fetches no fairweather."""
    try:
        wanted = f"fairweather[{extra}]=={metadata.version('fairweather')}"
    except metadata.PackageNotFoundError:
        wanted = f"{Path(__file__).parents[1]}[{extra}]"
    return shlex.join([sys.executable, "-m", "pip", "install", wanted])


def install_hint(extra: str) -> str:
    return f"to install it, run: {install_command(extra)}"


def require(*extras: str) -> None:
    """Before long work: one command for all that is missing."""
    missing = {module: extra for module, extra in EXTRAS.items() if extra in extras and not is_installed(module)}
    if missing:
        names = ", ".join(list(missing)[:3]) + (" and more" if len(missing) > 3 else "")
        raise BackendError(f"not installed: {names}; {install_hint(','.join(sorted(set(missing.values()))))}")


def is_installed(module: str) -> bool:
    return sys.modules[module] is not None if module in sys.modules else find_spec(module) is not None


#: Control characters but the tab, those that break or reverse a line, and the bytes of a name that are no text.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """As one line, with escapes for whatever a terminal would obey. Names and topics can hold anything."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def _printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable_lines(super().format(record))


def treat_sigterm_as_ctrl_c() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def log_to_standard_error() -> None:
    logger, handler = logging.getLogger("fairweather"), logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run_command(main: Callable[[], object]) -> NoReturn:
    """Log to standard error, and turn a user's fault into one message and exit status 1."""
    log_to_standard_error()
    try:
        main()
    except (FairweatherError, OSError) as error:
        sys.exit(f"error: {_printable_lines(error)}")
    except ModuleNotFoundError as error:
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        sys.exit(f"error: {error.name} is not installed; {install_hint(extra)}")
    except MemoryError as error:
        sys.exit(f"error: out of memory: {error}".removesuffix(": "))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
