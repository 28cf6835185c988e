"""Restore a frame straight into a detector's input: float CHW in [0, 1], with no conversion between them.

python -m export.build_engine --output-format tensor --size 640x640 --out bundle
python examples/feed_detector.py bundle detector.onnx frame.png
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

import runtime


def main(bundle: str, detector_file: str, source: str) -> None:
    detector = onnxruntime.InferenceSession(detector_file, providers=["CPUExecutionProvider"])
    with runtime.Restorer(bundle) as restore:
        size = restore.sizes[0]
        batch = np.empty((1, 3, size.height, size.width), np.float32)
        restore(np.array(Image.open(source).convert("RGB").resize(size)), out=batch[0])
    print(detector.run(None, {detector.get_inputs()[0].name: batch})[0].round(3).tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
