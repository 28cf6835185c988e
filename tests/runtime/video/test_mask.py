from typing import get_args

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from runtime import FrameError
from runtime.bundle.field_steps import Layout
from runtime.bundle.formats import Formats, InputFormat
from runtime.frames import Size
from runtime.video.mask import Mask, mask_tensors
from tests.scenes import bonnet

HIDDEN = bonnet()
SHOWN = (~HIDDEN).astype(np.uint8)
SAVED = {
    "one-bit.png": lambda: Image.fromarray(~HIDDEN),
    "labels.png": lambda: Image.fromarray(SHOWN),
    "grey.jpg": lambda: Image.fromarray(255 * SHOWN),
    "palette.gif": lambda: Image.fromarray(255 * SHOWN).convert("P"),
    "deep.png": lambda: Image.fromarray(65535 * SHOWN.astype(np.uint16)),
    "red.png": lambda: Image.fromarray(np.dstack([255 * SHOWN, 0 * SHOWN, 0 * SHOWN])),
    "painted-on-a-clear-layer.png": lambda: Image.fromarray(np.dstack([0 * SHOWN] * 3 + [255 - 255 * SHOWN])),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_is_read_however_it_was_saved(name, tmp_path):
    SAVED[name]().save(tmp_path / name)
    np.testing.assert_array_equal(Mask(tmp_path / name).hidden, HIDDEN)


@pytest.mark.parametrize(
    ("level", "message"), [(0, "hides every pixel"), (255, "hides nothing"), (None, "cannot be read")]
)
def test_a_mask_that_cannot_be_meant_is_refused(level, message, tmp_path):
    if level is not None:
        Image.new("L", (8, 8), level).save(tmp_path / "mask.png")
    with pytest.raises(FrameError, match=message):
        Mask(tmp_path / "mask.png")


@given(name=st.sampled_from(get_args(InputFormat)), seed=st.integers(0, 1000), share=st.sampled_from([0.02, 0.3]))
def test_hidden_pixels_are_filled_from_visible_ones_in_their_own_colours(name, seed, share):
    layout, rng = Layout(Formats(name), Size(24, 16)), np.random.default_rng(seed)
    hidden = rng.random((16, 24)) < share
    hidden[:, rng.integers(24)] = hidden[rng.integers(16)] = True
    assume(not hidden.reshape(8, 2, 12, 2).any(axis=(1, 3)).all())
    sources, _ = mask_tensors(hidden, layout)
    plain = np.full((16, 24, 3), (200, 100, 50), np.uint8)
    with_bonnet = layout.formats.rgb_to_input(np.where(hidden[..., None], 0, plain).astype(np.uint8))
    np.testing.assert_array_equal(with_bonnet.ravel()[sources], layout.formats.rgb_to_input(plain))
