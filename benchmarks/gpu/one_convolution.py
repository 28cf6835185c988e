"""Whether TensorRT-RTX runs on this GPU at all: one convolution, through its documented calls and none of ours."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.gpu.checks import Skipped
from runtime.backends import cuda, devices

_SHAPE = (1, 1, 8, 8)


def try_rtx() -> dict[str, Any]:
    """A refusal is final: the check is skipped, with the library's own words."""
    tensorrt = devices.import_tensorrt("rtx")
    assert tensorrt is not None
    errors: list[str] = []

    class Logger(tensorrt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            if severity in (self.ERROR, self.INTERNAL_ERROR):
                errors.append(" ".join(message.split()))

    def granted(result: Any, step: str) -> Any:
        if not result:
            said = " ".join(dict.fromkeys(errors)) or "it gives no reason"
            raise Skipped(f"TensorRT-RTX {tensorrt.__version__} refuses to {step} here: {said}")
        return result

    logger = Logger()
    plan = granted(_build(tensorrt, logger), "build")
    context = cuda.Context(0)
    with context.current():
        runtime = tensorrt.Runtime(logger)
        engine = granted(runtime.deserialize_cuda_engine(plan), "load an engine")
        execution = granted(engine.create_execution_context(), "compile an engine's kernels")
        image, result = (cuda.Buffer(context, _SHAPE, np.float32) for _ in range(2))
        image.host[:] = np.arange(image.host.size).reshape(_SHAPE)
        execution.set_tensor_address("image", image.address)
        execution.set_tensor_address("result", result.address)
        stream = cuda.Stream(context)
        with context.finishing(stream.handle):
            image.upload(stream.handle)
            granted(execution.execute_async_v3(stream.handle), "run an engine")
            result.download(stream.handle)
    np.testing.assert_array_equal(result.host, 2 * image.host + 1)
    return {"version": tensorrt.__version__, "errors_logged": errors}


def _build(tensorrt: Any, logger: Any) -> Any:
    """The plan of result = 2 image + 1 for the current GPU, or None."""
    builder = tensorrt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    weight, bias = np.array([2], np.float32), np.array([1], np.float32)
    image = network.add_input("image", tensorrt.float32, _SHAPE)
    result = network.add_convolution_nd(image, 1, (1, 1), weight, bias).get_output(0)
    result.name = "result"
    network.mark_output(result)
    config.num_compute_capabilities = 1
    if not config.set_compute_capability(tensorrt.ComputeCapability.CURRENT, 0):
        return None
    return builder.build_serialized_network(network, config)
