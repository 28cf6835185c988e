"""What this machine can do. It works on a bare install, so it imports none of what it looks for."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from importlib.util import find_spec

from export.targets import BOARDS, TARGETS, choose_toolchain
from runtime import devices
from runtime.errors import EXTRAS, BackendError, install_command, install_hint, require
from runtime.manifest import Flavour
from runtime.onnx_backend import has_cuda_provider

_SHOWN = ("fairweather", "torch", "onnx", "tensorrt", "polygraphy", "cuda-bindings", "transformers")
_BUILD_NEEDS = ("build", "engine", "cpu")


def _has(*extras: str) -> str:
    require(*extras)
    return "yes"


def _answer(question: Callable[[], str]) -> str:
    try:
        return question()
    except BackendError as error:
        return f"no: {error}"


def _can_build(target: str) -> str:
    toolchain = choose_toolchain(target, None)
    if toolchain and find_spec("polygraphy") and not find_spec("torch"):
        return f"only an engine for an existing bundle; for the rest, run: {install_command('build,cpu')}"
    require(*_BUILD_NEEDS)
    if toolchain is None:
        return "yes, but for the engine, which is added on the board" if target in BOARDS else "yes"
    return f"yes, with {devices.TENSORRTS[toolchain.flavour].title} {toolchain.version}"


def _require_gpu() -> None:
    if not devices.find_gpus():
        raise BackendError("there is no NVIDIA GPU")


def _runs_on_cuda() -> str:
    _require_gpu()
    return (
        "yes" if has_cuda_provider() else f"no: it needs onnxruntime-gpu in place of onnxruntime; {install_hint('gpu')}"
    )


def _runs_engines(flavour: Flavour) -> str:
    _require_gpu()
    if (tensorrt := devices.import_tensorrt(flavour)) is None:
        raise BackendError(install_hint(devices.TENSORRTS[flavour].extra))
    import runtime.cuda  # noqa: F401 (it says what to install if the bindings are missing)

    return f"yes, engines of version {tensorrt.__version__}"


def _gpus() -> str:
    found = (
        f"{gpu.name} (compute capability {gpu.compute_capability}, CUDA {gpu.driver})" for gpu in devices.find_gpus()
    )
    return ", ".join(found) or "none"


def describe_readiness() -> Iterator[str]:
    versions = {d.name.lower(): d.version for d in metadata.distributions() if d.name.lower().startswith(_SHOWN)}
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield f"GPUs: {_answer(_gpus)}"
    yield "Installed: " + ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    if {"onnxruntime", "onnxruntime-gpu"} <= set(versions):
        yield "  onnxruntime and onnxruntime-gpu overwrite each other; uninstall both, and install one"
    backends = {tensorrt.backend: partial(_runs_engines, flavour) for flavour, tensorrt in devices.TENSORRTS.items()}
    sections: dict[str, dict[str, Callable[[], str]]] = {
        "Extras": {extra: partial(_has, extra) for extra in sorted(set(EXTRAS.values()))},
        "Targets that can be built": {target: partial(_can_build, target) for target in TARGETS},
        "Backends that can run": {**backends, "cuda": _runs_on_cuda, "cpu": partial(_has, "cpu")},
    }
    for title, questions in sections.items():
        yield f"\n{title}"
        yield from (f"  {name:13} {_answer(question)}" for name, question in questions.items())
