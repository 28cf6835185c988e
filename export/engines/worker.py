"""Builds one engine, and prints the builder's errors and its list of kernels.

It runs in a child process, because Polygraphy chooses its TensorRT once and because a builder can abort.
"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

from export.engines.targets import Toolchain


def write_engine(graph: Path, engine: Path, toolchain: Toolchain, aux_streams: bool) -> None:
    from polygraphy.backend import trt as loaders
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.ERROR, False
    tensorrt = loaders.lazy_import_trt()
    loaders.util.TRT_LOGGER = _printing_logger(tensorrt)
    builder, network, parser = loaders.network_from_onnx_path(str(graph), strongly_typed=True)
    _narrow_sort_indices(network, tensorrt)
    if toolchain.flavour == "rtx":
        from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

        on_this_gpu = toolchain.gpu is not None
        capabilities = None if on_this_gpu else [tuple(map(int, toolchain.compute_capability.split(".")))]
        config = CreateConfigRTX(use_gpu=on_this_gpu, compute_capabilities=capabilities)(builder, network)
        config.set_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Or it cannot be captured in a CUDA graph.
    else:
        config = loaders.CreateConfig()(builder, network)
    config.profiling_verbosity = tensorrt.ProfilingVerbosity.DETAILED
    # Keep FP32 nodes in full FP32, as the gate ran them; and let NaNs spread to `finite`, by a flag from 10.6.
    config.clear_flag(tensorrt.BuilderFlag.TF32)
    if hasattr(tensorrt.BuilderFlag, "STRICT_NANS"):
        config.set_flag(tensorrt.BuilderFlag.STRICT_NANS)
    if not aux_streams:
        config.max_aux_streams = 0
    engine.write_bytes(bytes(loaders.engine_bytes_from_network((builder, network, parser), config)))


def _printing_logger(tensorrt: Any) -> Any:
    class Logger(tensorrt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (self.ERROR, self.INTERNAL_ERROR):
                print(f"[E] {message}", flush=True)
            elif "LayerType: " in message or message.startswith("Total Activation Memory"):
                print(message)

    return Logger()


def _narrow_sort_indices(network: Any, tensorrt: Any) -> None:
    """ONNX's TopK gives int64 indices. Where all their readers take int32, the sort writes that: half the bytes."""
    kinds, layers = tensorrt.LayerType, list(network)
    takes_int32 = {(kinds.CAST, 0), (kinds.GATHER, 1), (kinds.SCATTER, 1)}
    readers = defaultdict(set)
    for layer in layers:
        for index in range(layer.num_inputs):
            tensor = layer.get_input(index)
            if tensor is not None:
                readers[tensor.name].add((layer.type, index))
    for layer in layers:
        if layer.type != kinds.TOPK:
            continue
        indices = layer.get_output(1)  # An older TensorRT has only int32 here, and casts after it.
        if indices.dtype == tensorrt.int64 and not indices.is_network_output and readers[indices.name] <= takes_int32:
            layer.__class__ = tensorrt.ITopKLayer
            layer.indices_type = tensorrt.int32
            layer.set_input(0, layer.get_input(0))  # Makes it work out its output types again.
