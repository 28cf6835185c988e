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
    path = tmp_path / "weights.pth"
    runpy.run_path(shared("goldens/seeded_weights.py"))["write_checkpoint"](name, path)
    network = networks.load(path)
    path.unlink()
    assert largest_error(network, name, torch.float64) < 1e-9
    with torch.device("meta"):
        assert network.config == networks.PRESETS[name]().config


@pytest.mark.parametrize(
    ("name", "file"), [("dehazeformer", "dehazeformer-t"), ("gcanet", "gcanet-dehaze"), ("aodnet", "aodnet")]
)
def test_published_weights_match_their_authors(name, file):
    network = networks.load(shared(f"checkpoints/{file}.pth"))
    assert network.name == name and largest_error(network, name, torch.float32) < 1e-4
