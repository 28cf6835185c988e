import pytest

from tests.helpers import run_main


@pytest.fixture
def restore(red_halver, tmp_path):
    """Halves red. It returns where a result with the source's own name would be."""

    def run(source, *options, out="out", **built):
        run_main("runtime.restore", red_halver(**built), source, *options, "--backend", "cpu", "--out", tmp_path / out)
        return tmp_path / out / source.name

    return run
