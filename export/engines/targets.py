"""Where an engine is to run, and which TensorRT can build it on this machine."""

from __future__ import annotations

from dataclasses import dataclass

from runtime.backends import devices
from runtime.backends.devices import Gpu
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.bundle.manifest import Engine
from runtime.errors import BackendError, install_hint

#: The compute capability of each GPU. "local" is whichever GPU is here, and "cpu" needs no engine.
_CAPABILITIES = {"rtx3090": "8.6", "orin": "8.7", "thor": "11.0"}
TARGETS = (*_CAPABILITIES, "local", "cpu")
BOARDS = ("orin", "thor")


@dataclass(frozen=True)
class Toolchain:
    flavour: Flavour
    version: str
    compute_capability: str
    #: The GPU to build on. TensorRT-RTX needs none for a target that it knows.
    gpu: Gpu | None

    @property
    def multiprocessors(self) -> int | None:
        return self.gpu.multiprocessors if self.gpu else None

    def has_built(self, engine: Engine) -> bool:
        """Whether this TensorRT built it for this kind of GPU. A bundle holds one such engine of each size."""
        same_tensorrt = (engine.tensorrt, engine.version) == (self.flavour, self.version)
        same_capability = engine.compute_capability == self.compute_capability
        return same_tensorrt and same_capability and engine.multiprocessors == self.multiprocessors


def choose_toolchain(target: str, flavour: Flavour | None) -> Toolchain | None:
    """The TensorRT and GPU to build with. None for the CPU, and for a board unless this machine is that board."""
    if target == "cpu":
        if flavour:
            raise BackendError("--target cpu builds no engine, so --tensorrt does not apply")
        return None
    gpu = _gpu_for(target)
    asked = TENSORRTS[flavour] if flavour else None
    if target in BOARDS and asked and not asked.runs_on_jetson:
        raise BackendError(f"{asked.title} does not run on {target}; leave --tensorrt out")
    if target in BOARDS and gpu is None:
        return None
    if gpu is None and (target == "local" or (asked and not asked.compiles_on_load)):
        raise BackendError(
            f"{'--target local' if target == 'local' else 'classic TensorRT'} builds only on the GPU that will run "
            "the engine, and there is no such GPU here; --target rtx3090 --tensorrt rtx needs none"
        )

    able = [
        name
        for name, kind in TENSORRTS.items()
        if (kind.runs_on_jetson or target not in BOARDS) and (gpu or kind.compiles_on_load)
    ]
    wanted = [flavour] if flavour else able
    for candidate in wanted:
        tensorrt = devices.import_tensorrt(candidate)
        if tensorrt:
            capability = gpu.compute_capability if gpu else _CAPABILITIES[target]
            return Toolchain(candidate, tensorrt.__version__, capability, gpu)
    if target in BOARDS:
        raise BackendError("JetPack's tensorrt does not import; make the environment with --system-site-packages")
    missing = TENSORRTS[wanted[-1]]
    raise BackendError(f"{missing.title} is needed to build for {target} here; {install_hint(missing.extra)}")


def _gpu_for(target: str) -> Gpu | None:
    """This machine's first GPU of the target's kind. For "local", that is its first GPU."""
    wanted = _CAPABILITIES.get(target)
    for gpu in devices.find_gpus():
        if wanted is None or gpu.compute_capability == wanted:
            return gpu
    return None


def target_with_no_engine() -> str:
    """A board other than this machine. A build for it gives every candidate, and leaves the engine for later."""
    return "thor" if any(gpu.compute_capability == "8.7" for gpu in devices.find_gpus()) else "orin"


def toolchain_without_a_gpu() -> Toolchain:
    """TensorRT-RTX for an RTX 3090, whatever this machine has."""
    tensorrt = devices.import_tensorrt("rtx")
    if not tensorrt:
        raise BackendError(
            f"TensorRT-RTX is needed to list an engine's kernels; {install_hint(TENSORRTS['rtx'].extra)}"
        )
    return Toolchain("rtx", tensorrt.__version__, _CAPABILITIES["rtx3090"], None)
