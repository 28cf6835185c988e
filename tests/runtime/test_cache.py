import os

import pytest

from export import build_bundle
from runtime import cache
from runtime.cache import cache_entry, read_from_cache, write_to_cache
from runtime.media.images import write_image
from tests.helpers import halve_red, noise, snapshot, to_onnx


def test_what_was_used_least_recently_goes_first_and_only_from_its_own_part(own_cache, monkeypatch):
    monkeypatch.setitem(cache.LIMITS, "built-in", 3500)
    write_to_cache(cache_entry("kernels", "oldest"), bytes(1000))
    os.utime(cache_entry("kernels", "oldest"), (0, 0))
    for second, key in enumerate("abc", start=1):
        write_to_cache(cache_entry("built-in", key), bytes(1000))
        os.utime(cache_entry("built-in", key), (second, second))
    read_from_cache(cache_entry("built-in", "a"))
    write_to_cache(cache_entry("built-in", "d"), bytes(1000))
    assert [key for key in "abcd" if cache_entry("built-in", key).exists()] == ["a", "c", "d"]
    assert cache_entry("kernels", "oldest").exists()


def test_a_folder_goes_whole_and_an_entry_over_the_limit_serves_until_the_next(own_cache, monkeypatch):
    monkeypatch.setitem(cache.LIMITS, "graphs", 100)
    folder = cache_entry("graphs", "large")
    folder.mkdir(parents=True)
    (folder / "graph.onnx").write_bytes(bytes(101))
    cache.trim_cache(keep=folder)
    assert folder.exists()
    cache.trim_cache()
    assert not folder.exists()


def test_frames_that_version_0_6_cached_go_and_other_files_stay(own_cache):
    (own_cache / "references").mkdir(parents=True)
    for name in (f"{'ab' * 32}.npz", "thesis.pdf"):
        (own_cache / "references" / name).write_text("content")
    write_to_cache(cache_entry("passed", "anything"), b"")
    assert [path.name for path in (own_cache / "references").iterdir()] == ["thesis.pdf"]


@pytest.mark.parametrize("options", [{}, {"keep_frames": True}, {"precision": "int8"}], ids=str)
def test_the_cache_does_not_depend_on_the_users_frames(options, own_cache, tmp_path):
    model = to_onnx(halve_red(), tmp_path / "model.onnx")
    caches = []
    for drive in (0, 1):
        frames = tmp_path / f"drive-{drive}"
        frames.mkdir()
        for number in range(8):
            write_image(frames / f"{number}.png", noise(seed=10 * drive + number))
        build_bundle(model, tmp_path / f"bundle-{drive}", target="cpu", frames=frames, gate_frames=3, **options)
        caches.append(snapshot(own_cache))
    assert caches[0] == caches[1]
    assert caches[0] or options.get("keep_frames")
