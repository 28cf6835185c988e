"""Choosing a backend. Nothing here falls back without a word."""

from __future__ import annotations

from runtime import devices
from runtime.backend import Backend
from runtime.bundle import Bundle
from runtime.devices import TENSORRTS, Gpu
from runtime.errors import BackendError, install_hint
from runtime.manifest import Engine, Flavour
from runtime.onnx_backend import OnnxBackend, has_cuda_provider
from runtime.sizes import Size

BACKENDS = ("auto", "tensorrt", "tensorrt-rtx", "cuda", "cpu")
_OR_THE_CPU = 'To run on the CPU, choose the "cpu" backend'


def open_backend(bundle: Bundle, name: str, device: int) -> Backend:
    if name not in BACKENDS:
        raise BackendError(f"there is no backend {name!r}; choose among {', '.join(BACKENDS)}")
    gpus = [] if name == "cpu" else devices.find_gpus()
    if not gpus and name in ("auto", "cpu"):
        if device and name == "auto":
            raise BackendError(f"device {device} was asked for, but this machine has no GPU")
        return OnnxBackend(bundle, None)
    if not gpus:
        raise BackendError(f"the {name} backend needs an NVIDIA GPU, and this machine has none. {_OR_THE_CPU}")
    if not 0 <= device < len(gpus):
        raise BackendError(f"device {device} was asked for, but this machine's GPUs are 0 to {len(gpus) - 1}")
    gpu = gpus[device]

    has_engines = any(graph.engines for graph in bundle.manifest.graphs)
    if name == "cuda" or (name == "auto" and not has_engines and has_cuda_provider()):
        return OnnxBackend(bundle, gpu)
    if name == "auto" and not has_engines and bundle.manifest.target == "cpu":
        return OnnxBackend(bundle, None)
    return _open_tensorrt(bundle, [f for f, tensorrt in TENSORRTS.items() if name in ("auto", tensorrt.backend)], gpu)


def _open_tensorrt(bundle: Bundle, flavours: list[Flavour], gpu: Gpu) -> Backend:
    built = {engine.tensorrt for graph in bundle.manifest.graphs for engine in graph.engines}
    here = []
    for flavour in [flavour for flavour in flavours if flavour in built] or flavours:
        title = TENSORRTS[flavour].title
        if (tensorrt := devices.import_tensorrt(flavour)) is None:
            here.append(f"no {title} ({install_hint(TENSORRTS[flavour].extra)})")
        elif engines := _matching_engines(bundle, flavour, tensorrt.__version__, gpu):
            from runtime.tensorrt_backend import TensorRtBackend

            return TensorRtBackend(bundle, engines, tensorrt, gpu)
        else:
            here.append(f"{title} {tensorrt.__version__}")
    has = {
        f"{TENSORRTS[engine.tensorrt].title} {engine.version} on compute capability {engine.compute_capability}": None
        for graph in bundle.manifest.graphs
        for engine in graph.engines
    }
    rebuild = bundle.finishing_command("local") + (f" --tensorrt {flavours[0]}" if len(flavours) == 1 else "")
    raise BackendError(
        f"{bundle.path} has {'engines for ' + ' and '.join(has) if has else 'no engines'}. This machine has "
        f"{gpu.name} (compute capability {gpu.compute_capability}) with {' and '.join(here)}. "
        f"To build an engine for it, run: {rebuild}. {_OR_THE_CPU}"
    )


def _matching_engines(bundle: Bundle, flavour: Flavour, version: str, gpu: Gpu) -> dict[Size, Engine]:
    """One for every size, or none."""
    engines = {
        graph.size: engine
        for graph in bundle.manifest.graphs
        for engine in graph.engines
        if (engine.tensorrt, engine.version, engine.compute_capability) == (flavour, version, gpu.compute_capability)
    }
    return engines if len(engines) == len(bundle.manifest.graphs) else {}
