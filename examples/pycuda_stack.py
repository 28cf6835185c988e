"""Restore frames that a PyCUDA stack already has on the GPU, on its own stream.

python examples/pycuda_stack.py bundle frame.png restored.png
"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  Not autoinit: TensorRT, PyTorch and the runtime use the primary context.
from PIL import Image
from pycuda import driver, gpuarray

import runtime


def main(bundle: str, source: str, target: str) -> None:
    stream = driver.Stream()
    frame = gpuarray.to_gpu_async(np.array(Image.open(source).convert("RGB")), stream=stream)
    restored = gpuarray.empty_like(frame)
    with runtime.Restorer(bundle) as restore:
        restore(frame, out=restored, stream=stream)
    Image.fromarray(restored.get()).save(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
