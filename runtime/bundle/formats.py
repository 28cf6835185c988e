"""Pixel formats: their shapes, and conversion on the host. Frames that are restored are converted in the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runtime.errors import FrameError
from runtime.frames import Frame, Size, to_frame

InputFormat = Literal["rgb", "bgr", "nv12", "yuyv", "uyvy"]
OutputFormat = Literal["rgb", "bgr", "tensor"]
YuvMatrix = Literal["bt601", "bt709"]
YuvRange = Literal["limited", "full"]

#: The weights of red and blue in luma.
_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


@dataclass(frozen=True)
class Formats:
    input: InputFormat = "rgb"
    output: OutputFormat = "rgb"
    yuv_matrix: YuvMatrix = "bt601"
    yuv_range: YuvRange = "limited"

    @property
    def is_yuv(self) -> bool:
        return self.input not in ("rgb", "bgr")

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.output == "tensor" else np.uint8)

    @property
    def luma_byte(self) -> int:
        """Which of a packed pixel's two bytes is Y."""
        return int(self.input == "uyvy")

    def input_shape(self, size: Size) -> tuple[int, ...]:
        """As OpenCV lays these formats out."""
        width, height = size
        if not self.is_yuv:
            return (height, width, 3)
        if width % 2 or (self.input == "nv12" and height % 2):
            sides = "width and height" if self.input == "nv12" else "width"
            raise FrameError(f"{self.input} needs an even {sides}, since pixels share their colour; {size} is not")
        return (height * 3 // 2, width) if self.input == "nv12" else (height, width, 2)

    def output_shape(self, size: Size) -> tuple[int, ...]:
        return (3, size.height, size.width) if self.output == "tensor" else (size.height, size.width, 3)

    def yuv_to_rgb(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """M and z in RGB = M (YUV - z), all on the scale of 0 to 255."""
        red, blue = _LUMA[self.yuv_matrix]
        luma = np.array([red, 1 - red - blue, blue])
        forwards = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
        limited = self.yuv_range == "limited"
        spans = np.array([[219], [224], [224]]) / 255 if limited else 1
        return np.linalg.inv(spans * forwards).astype(np.float32), np.array([16 * limited, 128, 128], np.float32)

    def input_to_rgb(self, frame: Frame) -> Frame:
        if not self.is_yuv:
            return frame if self.input == "rgb" else frame[..., ::-1]
        if self.input == "nv12":
            luma, chroma = np.split(frame, [len(frame) * 2 // 3])
            chroma = chroma.repeat(2, axis=0)
        else:
            luma, chroma = frame[..., self.luma_byte], frame[..., 1 - self.luma_byte]
        matrix, zero = self.yuv_to_rgb()
        yuv = np.dstack([luma, chroma.reshape(len(luma), -1, 2).repeat(2, axis=1)])
        return to_frame((yuv - zero) @ (matrix.T / 255))

    def rgb_to_input(self, rgb: Frame) -> Frame:
        """What a camera in this format would give for the picture."""
        if not self.is_yuv:
            return rgb if self.input == "rgb" else rgb[..., ::-1]
        height, width = rgb.shape[:2]
        self.input_shape(Size(width, height))
        matrix, zero = self.yuv_to_rgb()
        yuv = (rgb @ np.linalg.inv(matrix).T + zero) / 255
        rows = 2 if self.input == "nv12" else 1
        chroma = yuv[..., 1:].reshape(-1, rows, width // 2, 2, 2).mean(axis=(1, 3)).reshape(-1, width)
        if self.input == "nv12":
            return to_frame(np.vstack([yuv[..., 0], chroma]))
        return to_frame(np.dstack([chroma, yuv[..., 0]] if self.luma_byte else [yuv[..., 0], chroma]))

    def output_to_rgb(self, result: NDArray[Any]) -> Frame:
        if self.output == "tensor":
            return to_frame(result.transpose(1, 2, 0))
        return result if self.output == "rgb" else result[..., ::-1]

    def rgb_to_output(self, rgb: Frame) -> NDArray[Any]:
        """Always a new array."""
        if self.output == "tensor":
            return rgb.transpose(2, 0, 1).astype(np.float32, order="C") / 255
        return (rgb if self.output == "rgb" else rgb[..., ::-1]).copy()
