"""The built-in frames before and after a bundle."""

from __future__ import annotations

import numpy as np

from runtime import Camera, restore_picture
from runtime.images import Frame
from weather import ordinary_scenes


def before_and_after(camera: Camera) -> Frame:
    """Fog, rain and snow in a row, above the same restored."""
    before = [scene.frame for scene in ordinary_scenes(*camera.sizes[0])]
    return np.vstack([np.hstack(before), np.hstack([restore_picture(camera, frame) for frame in before])])
