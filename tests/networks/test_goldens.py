import runpy

import numpy as np
import pytest
import torch

import networks
from tests.helpers import shared


def largest_error(network, name, dtype):
    golden = np.load(shared(f"goldens/{name}.npz"))
    with torch.no_grad():
        return np.abs(network.to(dtype)(torch.from_numpy(golden["input"]).to(dtype)).numpy() - golden["output"]).max()


@pytest.mark.parametrize("name", ["removeweather", "histoformer"])
def test_matches_its_authors_in_float64(name, tmp_path):
    runpy.run_path(shared("goldens/seeded_weights.py"))["write_checkpoint"](name, path := tmp_path / "weights.pth")
    network = networks.load(path)
    path.unlink()
    assert largest_error(network, name, torch.float64) < 1e-9
    with torch.device("meta"):
        assert network.config == networks.PRESETS[name]().config


def test_dehazeformer_matches_its_authors():
    assert largest_error(networks.load(shared("checkpoints/dehazeformer-t.pth")), "dehazeformer", torch.float32) < 1e-4
