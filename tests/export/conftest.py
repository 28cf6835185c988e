import pytest

import export


@pytest.fixture
def build(tmp_path):
    def built(model, **options):
        options = {"size": "64x48", "target": "cpu", "gate_frames": 1, **options}
        return export.build_bundle(model, tmp_path / "bundle", **options)

    return built
