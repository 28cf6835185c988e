import pytest

import export


@pytest.fixture
def seeded_without_gradients():
    import torch  # Not at the top: this file may load before tests/conftest.py has limited PyTorch's threads.

    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def build(tmp_path):
    def built(model, **options):
        options = {"size": "64x48", "target": "cpu", "gate_frames": 1, **options}
        return export.build_bundle(model, tmp_path / "bundle", **options)

    return built
