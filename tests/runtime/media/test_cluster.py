import json
from unittest import mock

import pytest

from runtime import FrameError
from runtime.media import cluster
from runtime.media.images import write_image
from tests.helpers import command, noise, refusal, run_main, snapshot
from tests.loopback import on_loopback
from tests.recordings import write_recording


def results_in(folder):
    return {path: content for path, content in snapshot(folder).items() if path.parts[0] != ".restored"}


def test_a_killed_worker_changes_neither_results_nor_account_nor_resuming(red_halver, tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    for index in range(600):
        write_image(source / f"{index}.png", noise(seed=index))
    write_recording(source / "drive", "bag")
    write_recording(source / "folder", "mcap")
    (source / "notes.txt").write_text("notes")
    (source / "broken.jpg").write_text("broken")
    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    printed = on_loopback("tests.runtime.media.two_workers", red_halver(), source, tmp_path / "ray", **environment)
    first, again = json.loads(printed.splitlines()[-1])

    account = "of 605 files, 603 restored, 0 already done, 1 not media, 1 failed"
    with pytest.raises(FrameError, match=account):
        run_main("runtime.restore", red_halver(), source, "--out", tmp_path / "here")
    assert account in first and "Ray workers: 2" in first and "worker died" in first and "broken.jpg" in first
    assert "0 restored, 603 already done" in again
    assert results_in(tmp_path / "ray") == results_in(tmp_path / "here")


def test_it_says_what_it_waits_for(monkeypatch, caplog):
    ray = mock.Mock()
    ray.nodes.return_value = [{"Alive": True, "Resources": {"GPU": 2}}]
    ray.available_resources.return_value, ray.cluster_resources.return_value = {}, {"GPU": 2}
    ray.wait.side_effect = [([], []), KeyboardInterrupt]
    monkeypatch.setattr(cluster, "_connect", lambda _: ray)
    monkeypatch.setattr(cluster, "_PATIENCE", 0)
    with pytest.raises(KeyboardInterrupt):
        list(cluster.run_on_cluster("", None, [mock.Mock(is_listing=False)], None, on_gpus=True))
    assert caplog.text.count("Waiting for Ray to start a worker: 0 of the cluster's 2 GPUs are free") == 1


def test_without_ray_it_says_what_to_install(red_halver, tmp_path):
    source = tmp_path / "a.png"
    write_image(source, noise())
    arguments = red_halver(), source, "--out", tmp_path / "out", "--ray"
    assert "[ray]" in refusal(command("runtime.restore", *arguments, without=("ray",)))
