"""Show what is installed, and which targets can be built and which backends can run on this machine."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from importlib.util import find_spec

from export.engines.targets import BOARDS, TARGETS, choose_toolchain
from runtime.backends import devices
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.backends.table import BACKENDS, TENSORRTS, BackendKind
from runtime.errors import EXTRAS, BackendError, install_command, install_hint, require, run_command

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
    return f"yes, with {TENSORRTS[toolchain.flavour].title} {toolchain.version}"


def _can_run(kind: BackendKind) -> str:
    if not kind.needs_gpu:
        return _has(kind.extra)
    if not devices.find_gpus():
        raise BackendError("there is no NVIDIA GPU")
    if kind.flavour is None:
        missing = f"no: it needs onnxruntime-gpu in place of onnxruntime; {install_hint(kind.extra)}"
        return "yes" if has_cuda_provider() else missing
    tensorrt = devices.import_tensorrt(kind.flavour)
    if tensorrt is None:
        raise BackendError(install_hint(kind.extra))
    import runtime.backends.cuda  # noqa: F401 (it says what to install if the bindings are missing)

    return f"yes, engines of version {tensorrt.__version__}"


def _gpus() -> str:
    found = (
        f"{gpu.name} (compute capability {gpu.compute_capability}, CUDA {gpu.driver})" for gpu in devices.find_gpus()
    )
    return ", ".join(found) or "none"


def describe_readiness() -> Iterator[str]:
    """The lines of the report. This must work on a bare install, so it imports little of what it looks for."""
    versions = {}
    for package in metadata.distributions():
        if package.name.lower().startswith(_SHOWN):
            versions[package.name.lower()] = package.version
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield f"GPUs: {_answer(_gpus)}"
    yield "Installed: " + ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    if {"onnxruntime", "onnxruntime-gpu"} <= set(versions):
        yield "  onnxruntime and onnxruntime-gpu overwrite each other; uninstall both, and install one"
    sections: dict[str, dict[str, Callable[[], str]]] = {
        "Extras": {extra: partial(_has, extra) for extra in sorted(set(EXTRAS.values()))},
        "Targets that can be built": {target: partial(_can_build, target) for target in TARGETS},
        "Backends that can run": {name: partial(_can_run, kind) for name, kind in BACKENDS.items()},
    }
    for title, questions in sections.items():
        yield f"\n{title}"
        yield from (f"  {name:13} {_answer(question)}" for name, question in questions.items())


def main() -> None:
    argparse.ArgumentParser(prog="python -m export.doctor", description=__doc__).parse_args()
    print("\n".join(describe_readiness()))


if __name__ == "__main__":
    run_command(main)
