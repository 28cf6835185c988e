"""A camera's frame to RGB through OpenCV: within a level of `Formats.input_to_rgb`, and several times as fast."""

from __future__ import annotations

import cv2
import numpy as np

from runtime.bundle.formats import Formats
from runtime.frames import Frame


def input_to_rgb(formats: Formats, frame: Frame) -> Frame:
    if formats.is_bayer:  # OpenCV names a pattern by its second row, from the second pixel on.
        conversion = f"Bayer{formats.input[:-3:-1].upper()}2RGB"
    elif (formats.yuv_matrix, formats.yuv_range) == ("bt601", "limited"):
        conversion = f"YUV2RGB_{formats.input.upper()}"
    else:
        return _with_any_matrix(formats, frame)
    return np.asarray(cv2.cvtColor(frame, getattr(cv2, f"COLOR_{conversion}")))


def _with_any_matrix(formats: Formats, frame: Frame) -> Frame:
    width, height = size = formats.size_of_input(frame.shape)
    luma, chroma = (
        np.split(frame, [height]) if formats.input == "nv12" else cv2.split(frame)[:: 1 - 2 * formats.luma_byte]
    )
    chroma = cv2.resize(chroma.reshape(-1, width // 2, 2), size, interpolation=cv2.INTER_NEAREST)
    matrix, zero = formats.yuv_to_rgb()
    return np.asarray(cv2.transform(cv2.merge([luma, chroma]), np.column_stack([matrix, -matrix @ zero])))
