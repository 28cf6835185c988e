import gc
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ["FAIRWEATHER_CACHE"] = cache = tempfile.mkdtemp(prefix="fairweather-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test files run side by side.


@pytest.fixture(scope="session", autouse=True)
def shared_traces(tmp_path_factory):
    from tests.shared_traces import share_traces

    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "traces"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        share_traces(folder, monkeypatch)
        yield


@pytest.fixture(scope="session")
def red_halver(tmp_path_factory):
    """Builds, once for each set of options, a bundle whose network halves red."""
    from tests.helpers import build_module, halve_red

    built = {}

    def bundle(**options):
        key = repr(options)
        if key not in built:
            built[key] = build_module(halve_red(), tmp_path_factory.mktemp("red") / "bundle", **options).path
        return built[key]

    return bundle


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRWEATHER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def gpu(monkeypatch, own_cache):
    """A stand-in RTX 3090 with both TensorRTs."""
    from tests.stand_ins import StandInGpu

    yield StandInGpu(monkeypatch)
    gc.collect()  # Device memory is freed while the stand-in is still there.


@pytest.fixture
def building_gpu(gpu, monkeypatch):
    """That GPU with a stand-in builder too, and a clock that gives `gpu.milliseconds` for the engine that last ran."""

    def time_runner(runner, frame, seconds):
        runner.run(frame, None)
        return {"p50": gpu.milliseconds(*gpu.last_run)}

    gpu.milliseconds = lambda graph, aux_streams: (9 if "careful" in graph else 5) + aux_streams
    monkeypatch.setattr("export.engines.trials.run_builder", gpu.build)
    monkeypatch.setattr("export.engines.step_engines.run_builder", gpu.build_step)
    monkeypatch.setattr("export.engines.trials.time_runner", time_runner)
    return gpu


@pytest.fixture(scope="session")
def pumping_bundle(tmp_path_factory):
    from tests.helpers import build_module
    from tests.scenes import pumping_dehazer

    return build_module(pumping_dehazer(), tmp_path_factory.mktemp("pumping") / "bundle").path
