"""Builds one engine. It has its own process: Polygraphy chooses its TensorRT once, and a builder can abort."""

from __future__ import annotations

import sys
from pathlib import Path


def build_engine(graph: str, flavour: str, compute_capability: str, on_this_gpu: bool, aux_streams: bool) -> bytes:
    from polygraphy.backend import trt as loaders
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.ERROR, False
    tensorrt = loaders.lazy_import_trt()
    builder, network, parser = loaders.network_from_onnx_path(graph, strongly_typed=True)
    if flavour == "rtx":
        from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

        capabilities = None if on_this_gpu else [tuple(map(int, compute_capability.split(".")))]
        config = CreateConfigRTX(use_gpu=on_this_gpu, compute_capabilities=capabilities)(builder, network)
        config.set_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Or it cannot be captured in a CUDA graph.
    else:
        config = loaders.CreateConfig()(builder, network)
    # Keep FP32 nodes in full FP32, as the gate ran them; and let NaNs spread to `finite`, by a flag from 10.6.
    config.clear_flag(tensorrt.BuilderFlag.TF32)
    if hasattr(tensorrt.BuilderFlag, "STRICT_NANS"):
        config.set_flag(tensorrt.BuilderFlag.STRICT_NANS)
    if not aux_streams:
        config.max_aux_streams = 0
    return bytes(loaders.engine_bytes_from_network((builder, network, parser), config))


if __name__ == "__main__":
    graph, engine, flavour, capability, place, streams = sys.argv[1:]
    Path(engine).write_bytes(
        build_engine(graph, flavour, capability, on_this_gpu=place == "gpu", aux_streams=streams == "many")
    )
