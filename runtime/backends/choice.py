"""Choosing a backend. Nothing here falls back without a word."""

from __future__ import annotations

from runtime.backends import devices
from runtime.backends.devices import Gpu
from runtime.backends.interface import Backend
from runtime.backends.onnx_backend import OnnxBackend, has_cuda_provider
from runtime.backends.table import BACKENDS, TENSORRTS, BackendKind
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Engine
from runtime.errors import BackendError, install_hint
from runtime.frames import Size

CHOICES = ("auto", *BACKENDS)
_OR_THE_CPU = 'To run on the CPU, choose the "cpu" backend'


def open_backend(bundle: Bundle, name: str, device: int) -> Backend:
    if name not in CHOICES:
        raise BackendError(f"there is no backend {name!r}; choose among {', '.join(CHOICES)}")
    asked = BACKENDS.get(name)
    gpu = None if asked and not asked.needs_gpu else _choose_gpu(device, asked)
    kinds = [asked] if asked else _suited_to(bundle, gpu)
    flavours = [kind.flavour for kind in kinds if kind.flavour]
    if gpu and flavours:
        return _open_tensorrt(bundle, flavours, gpu)
    return OnnxBackend(bundle, kinds[0], gpu if kinds[0].needs_gpu else None)


def _choose_gpu(device: int, asked: BackendKind | None) -> Gpu | None:
    gpus = devices.find_gpus()
    if 0 <= device < len(gpus):
        return gpus[device]
    if gpus:
        raise BackendError(f"device {device} was asked for, but this machine's GPUs are 0 to {len(gpus) - 1}")
    if asked:
        raise BackendError(f"the {asked.name} backend needs an NVIDIA GPU, and this machine has none. {_OR_THE_CPU}")
    if device:
        raise BackendError(f"device {device} was asked for, but this machine has no GPU")
    return None


def _suited_to(bundle: Bundle, gpu: Gpu | None) -> list[BackendKind]:
    """What "auto" may take, the best first."""
    has_engines = any(graph.engines for graph in bundle.manifest.graphs)
    if gpu and not has_engines and has_cuda_provider():
        return [BACKENDS["cuda"]]
    if gpu and (has_engines or bundle.manifest.target != "cpu"):
        return list(TENSORRTS.values())
    return [BACKENDS["cpu"]]


def _open_tensorrt(bundle: Bundle, flavours: list[Flavour], gpu: Gpu) -> Backend:
    built = {engine.tensorrt for graph in bundle.manifest.graphs for engine in graph.engines}
    here = []
    for flavour in [flavour for flavour in flavours if flavour in built] or flavours:
        title = TENSORRTS[flavour].title
        tensorrt = devices.import_tensorrt(flavour)
        if tensorrt is None:
            here.append(f"no {title} ({install_hint(TENSORRTS[flavour].extra)})")
            continue
        engines = engines_for(bundle, flavour, tensorrt.__version__, gpu)
        if engines:
            from runtime.backends.tensorrt_backend import TensorRtBackend

            return TensorRtBackend(bundle, engines, gpu)
        here.append(f"{title} {tensorrt.__version__}")
    has = {
        f"{TENSORRTS[engine.tensorrt].title} {engine.version} on {_kind_of_gpu(engine)}": None
        for graph in bundle.manifest.graphs
        for engine in graph.engines
    }
    rebuild = bundle.finishing_command("local") + (f" --tensorrt {flavours[0]}" if len(flavours) == 1 else "")
    raise BackendError(
        f"{bundle.path} has {'engines for ' + ' and '.join(has) if has else 'no engines'}. This machine has "
        f"{gpu.name} ({_kind_of_gpu(gpu)}) with {' and '.join(here)}. "
        f"To build an engine for it, run: {rebuild}. {_OR_THE_CPU}"
    )


def engines_for(bundle: Bundle, flavour: Flavour, version: str, gpu: Gpu) -> dict[Size, Engine]:
    """One for every size, or none: those that this kind of GPU chose, or else those that any of its family can run."""
    wanted = flavour, version, gpu.compute_capability
    here = [
        (graph.size, engine)
        for graph in bundle.manifest.graphs
        for engine in graph.engines
        if (engine.tensorrt, engine.version, engine.compute_capability) == wanted
    ]
    portable = [engine.multiprocessors for _, engine in here] if TENSORRTS[flavour].compiles_on_load else []
    for multiprocessors in (gpu.multiprocessors, None, *portable):
        engines = {size: engine for size, engine in here if engine.multiprocessors == multiprocessors}
        if len(engines) == len(bundle.manifest.graphs):
            return engines
    return {}


def _kind_of_gpu(gpu: Gpu | Engine) -> str:
    count = f", {gpu.multiprocessors} multiprocessors" if gpu.multiprocessors else ""
    return f"compute capability {gpu.compute_capability}{count}"
