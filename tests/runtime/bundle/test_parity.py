import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from runtime.bundle import parity
from runtime.frames import Size
from tests.helpers import noise


def test_psnr_matches_scikit_image():
    assert parity.psnr(noise(), noise(seed=1)) == pytest.approx(peak_signal_noise_ratio(noise(), noise(seed=1)))


@pytest.mark.parametrize("size", [Size(1, 1), Size(17, 9), Size(100, 61)])
def test_an_even_error_reads_the_same_in_every_measure(size):
    found = parity.measure(noise(size) + 1, noise(size), [(0, 0, 4, 4)])
    assert found == {name: 48.131 if kind.unit == "dB" else 1 for name, kind in parity.MEASURES.items()}


def test_a_fault_in_the_last_corner_is_seen():
    frame = np.zeros((61, 100, 3), np.uint8)
    faulty = frame.copy()
    faulty[-4:, -4:] = 40
    found = parity.measure(faulty, frame)
    assert found["largest_pooled_error"] == 10
    assert found["worst_tile_psnr"] == pytest.approx(10 * np.log10(255**2 / (40**2 * 16 / 1024)), abs=1e-3)


@pytest.mark.parametrize(
    ("floor", "budget"),
    [([40, 46, 35, 4, 0.2, 3], [39, 44, 32, 10, 1.2, 5]), ([100, 100, 100, 0, 0, 0], [49, 53, 42, 3, 1, 2])],
)
def test_the_budgets(floor, budget):
    assert list(parity.budget_for(dict(zip(parity.MEASURES, floor, strict=True))).values()) == budget
