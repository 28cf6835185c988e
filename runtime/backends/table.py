"""The backends, and what each can do."""

from __future__ import annotations

from dataclasses import dataclass

from runtime.bundle.choices import Flavour


@dataclass(frozen=True)
class BackendKind:
    name: str
    title: str
    #: The Python module that provides it, and the extra that installs that.
    module: str
    extra: str
    needs_gpu: bool = True
    #: Which TensorRT's engines it runs. With none, it runs the ONNX graph.
    flavour: Flavour | None = None
    takes_device_arrays: bool = False
    #: Its engines hold no machine code: they can be built with no GPU, and are compiled when they are first loaded.
    compiles_on_load: bool = False
    runs_on_jetson: bool = True
    #: Whether its parser makes some operators, such as DeformConv, from plugins that come with it.
    has_stock_plugins: bool = False
    #: Whether Triton Inference Server loads its engines.
    loads_in_triton: bool = False


#: The fastest first.
BACKENDS = {
    kind.name: kind
    for kind in (
        BackendKind(
            "tensorrt",
            "TensorRT",
            module="tensorrt",
            extra="tensorrt",
            flavour="classic",
            takes_device_arrays=True,
            has_stock_plugins=True,
            loads_in_triton=True,
        ),
        BackendKind(
            "tensorrt-rtx",
            "TensorRT-RTX",
            module="tensorrt_rtx",
            extra="rtx",
            flavour="rtx",
            takes_device_arrays=True,
            compiles_on_load=True,
            runs_on_jetson=False,
        ),
        BackendKind("cuda", "ONNX Runtime", module="onnxruntime", extra="gpu"),
        BackendKind("cpu", "ONNX Runtime", module="onnxruntime", extra="cpu", needs_gpu=False),
    )
}
TENSORRTS: dict[Flavour, BackendKind] = {kind.flavour: kind for kind in BACKENDS.values() if kind.flavour}
