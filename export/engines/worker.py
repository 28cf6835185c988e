"""Builds one engine, and prints the builder's errors and its list of kernels.

It has its own process: Polygraphy chooses its TensorRT once, and a builder can abort.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any


def build_engine(graph: str, flavour: str, compute_capability: str, on_this_gpu: bool, aux_streams: bool) -> bytes:
    from polygraphy.backend import trt as loaders
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.ERROR, False
    tensorrt = loaders.lazy_import_trt()
    loaders.util.TRT_LOGGER = _printing_logger(tensorrt)
    builder, network, parser = loaders.network_from_onnx_path(graph, strongly_typed=True)
    _narrow_sort_indices(network, tensorrt)
    if flavour == "rtx":
        from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

        capabilities = None if on_this_gpu else [tuple(map(int, compute_capability.split(".")))]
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
    return bytes(loaders.engine_bytes_from_network((builder, network, parser), config))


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
            if (tensor := layer.get_input(index)) is not None:
                readers[tensor.name].add((layer.type, index))
    for layer in layers:
        if layer.type != kinds.TOPK:
            continue
        indices = layer.get_output(1)  # An older TensorRT has only int32 here, and casts after it.
        if indices.dtype == tensorrt.int64 and not indices.is_network_output and readers[indices.name] <= takes_int32:
            layer.__class__ = tensorrt.ITopKLayer
            layer.indices_type = tensorrt.int32
            layer.set_input(0, layer.get_input(0))  # Makes it work out its output types again.


if __name__ == "__main__":
    graph, engine, flavour, capability, place, streams = sys.argv[1:]
    Path(engine).write_bytes(
        build_engine(graph, flavour, capability, on_this_gpu=place == "gpu", aux_streams=streams == "many")
    )
