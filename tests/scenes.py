"""Frames that follow each other, and networks whose change a field explains, or does not."""

import numpy as np
import torch
from PIL import Image

from tests.helpers import SMALL, Function


def street(number=0, size=SMALL, seed=0):
    """Soft patches of colour with a little grain, which pan by half a pixel a frame. Another seed is a cut."""
    rng = np.random.default_rng(seed)
    patches = Image.fromarray(rng.integers(70, 200, (4, 10, 3), np.uint8))
    wide = np.array(patches.resize((4 * size.width, size.height), Image.Resampling.BICUBIC))
    grainy = np.clip(wide + rng.normal(0, 4, wide.shape), 0, 255).astype(np.uint8)
    return grainy[:, number // 2 :][:, : size.width].copy()


def bonnet(size=SMALL):
    hidden = np.zeros((size.height, size.width), bool)
    hidden[-size.height // 4 :] = hidden[3:8, 5:20] = True
    return hidden


def write_mask(path, hidden):
    Image.fromarray(~hidden).save(path)
    return path


def pumping_dehazer():
    """It stretches the contrast; and darkens by 30 levels when its top left pixel is bright, as a switch would."""
    return Function(lambda image: 1.3 * image - 0.15 - 30 / 255 * (image[:, :1, :1, :1] > 0.98).float())


def pumping(frame):
    """The frame, as it makes that dehazer darken."""
    frame = frame.copy()
    frame[0, 0] = 255
    return frame


def speck_remover():
    """An opening, which removes small bright things and nothing else."""
    pool = torch.nn.functional.max_pool2d
    return Function(lambda image: pool(-pool(-image, 3, 1, 1), 3, 1, 1))


def level_added(frame, result):
    return result.mean() - frame.mean()
