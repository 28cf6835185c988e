import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from runtime import FrameError, Restorer
from runtime.bundle.formats import Formats
from runtime.media import claims
from runtime.media.batch import Batch
from runtime.media.images import read_image, write_image
from runtime.media.ledger import Ledger
from runtime.media.pictures import PictureRestorer
from runtime.media.sources import open_frames
from runtime.media.tasks import Fate, plan_tasks
from tests.helpers import ROOT, command, noise, red_halved, run_main, snapshot
from tests.recordings import read_recording, write_recording
from tests.videos import TIMES, write_plain_video, write_video


@pytest.fixture
def restore(red_halver, tmp_path):
    """Restores in/, which starts with two images, into out/."""
    (tmp_path / "in").mkdir()
    for number in (0, 1):
        write_image(tmp_path / "in" / f"{number}.png", noise(seed=number))

    def run(*options, bundle=None, source="in", out="out"):
        return run_main("runtime.restore", bundle or red_halver(), tmp_path / source, "--out", tmp_path / out, *options)

    return run


def interrupting(after):
    change, calls = PictureRestorer.restore, iter(range(10**6))

    def counted(*arguments):
        if next(calls) >= after:
            raise KeyboardInterrupt
        return change(*arguments)

    return mock.patch.object(PictureRestorer, "restore", counted)


@pytest.mark.parametrize("out", ["out", "in/restored"])
def test_repeating_skips_what_is_finished(out, restore, tmp_path):
    assert "of 2 files, 2 restored, 0 already done" in restore(out=out)
    write_image(tmp_path / "in" / "2.png", noise(seed=2))
    (tmp_path / out / "0.png").unlink()
    assert "of 3 files, 2 restored, 1 already done" in restore(out=out)
    shutil.copytree(tmp_path / "in", tmp_path / "moved" / "in")
    shutil.copytree(tmp_path / out, tmp_path / "moved" / out, dirs_exist_ok=True)
    with interrupting(0):
        assert "0 restored, 3 already done" in restore("--overwrite", source="moved/in", out=f"moved/{out}")


CHANGES = {
    "no result of this command": lambda folder: write_image(folder / "out" / "0.png", noise(seed=9)),
    "result of another input": lambda folder: write_image(folder / "in" / "0.png", noise(seed=9)),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_only_overwrite_replaces_another_file(cause, restore, tmp_path):
    restore()
    CHANGES[cause](tmp_path)
    before = snapshot(tmp_path / "out")
    with pytest.raises(FrameError, match=rf"(?s){cause}.*--overwrite.*1 already done, 0 not media, 1 failed$"):
        restore()
    assert snapshot(tmp_path / "out") == before and "1 restored, 1 already done" in restore("--overwrite")
    assert np.array_equal(read_image(tmp_path / "out" / "0.png"), red_halved(read_image(tmp_path / "in" / "0.png")))


def test_another_bundle_or_option_does_not_pass_for_the_same(restore, red_halver):
    restore()
    for options, bundle in ((["--compare"], None), ([], red_halver(formats=Formats("nv12")))):
        with pytest.raises(FrameError, match="with another bundle or other options"):
            restore(*options, bundle=bundle)


def test_a_partial_result_never_replaces_a_whole_one_or_passes_for_one(restore, tmp_path, caplog):
    write_video(tmp_path / "a.mp4")
    with interrupting(20), pytest.raises(KeyboardInterrupt):
        restore(source="a.mp4")
    result, part = tmp_path / "out" / "a.mp4", tmp_path / "out" / "a.partial.mp4"
    kept = len(open_frames(part))
    assert 10 < kept <= 20 and not result.exists()
    assert f"is in {part}" in caplog.text and "with 1 to do" in caplog.text
    with interrupting(8), pytest.raises(KeyboardInterrupt):
        restore(source="a.mp4")
    assert len(open_frames(part)) == kept and "1 restored" in restore(source="a.mp4") and not part.exists()
    with interrupting(20), pytest.raises(KeyboardInterrupt):
        restore("--compare", "--overwrite", source="a.mp4")
    assert len(open_frames(result)) == len(TIMES) and len(open_frames(part)) > 10
    assert "1 restored" in restore("--compare", "--overwrite", source="a.mp4") and not part.exists()


def test_the_last_line_accounts_for_every_file(restore, tmp_path, caplog):
    videos = {"a.h264": "libx264", "b.h265": "libx265", "c.mjpeg": "mjpeg", "d.MTS": "libx264", "e.mpg": "mpeg2video"}
    for name, codec in videos.items():
        write_plain_video(tmp_path / "in" / name, codec, frames=20)
    (tmp_path / "elsewhere").mkdir()
    write_image(tmp_path / "elsewhere" / "f.png", noise())
    for link, target in (("linked", "elsewhere"), ("loop", "in"), ("gone.png", "nowhere")):
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    for name in ("notes.txt", "scan.bin", "broken.jpg", "broken.mp4"):
        (tmp_path / "in" / name).write_bytes(b"only text\n" * 800)
    with (
        caplog.at_level("INFO"),
        pytest.raises(FrameError, match=r"13 files, 8 rest.*, 2 not media, 3 failed$"),
    ):
        restore()
    assert "notes.txt" in caplog.text and (tmp_path / "out" / "linked" / "f.png").exists()
    assert [len(open_frames(tmp_path / "out" / f"{name[0]}.mkv")) for name in videos] == [20] * 5


def test_a_folder_of_videos_and_images_is_one_source(tmp_path):
    (tmp_path / "b").mkdir()
    video = open_frames(write_video(tmp_path / "b" / "drive.mp4"))
    for name in ("a.png", "c.png"):
        write_image(tmp_path / name, noise())
    items = list(open_frames(tmp_path).read([0, 1, 31, 61]))
    assert [item.name for item in items] == ["a.png", "b/drive.mp4#0", "b/drive.mp4#30", "c.png"]
    assert np.array_equal(items[2].frame, next(video.read([30])).frame)


def test_no_result_takes_anothers_name(tmp_path):
    names = ["a.png", "a.jpg", "a-jpg.png", "B.JPG", "rue d'été.png", "left/c.png", "._a.jpg", ".DS_Store", "notes.txt"]
    for name in (*names, "../other/B.JPG"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    out = tmp_path / "in" / "out"
    tasks, _ = plan_tasks([tmp_path / "in", tmp_path / "other", tmp_path / "in" / "a.png"], Ledger(out))
    assert {str(task.source.path.relative_to(tmp_path)): str(task.target.relative_to(out)) for task in tasks} == {
        "in/a.png": "a-png.png",
        "in/a.jpg": "a-jpg-2.png",
        "in/a-jpg.png": "a-jpg.png",
        "in/B.JPG": "B-JPG.png",
        "other/B.JPG": "B-JPG-2.png",
        "in/rue d'été.png": "rue d'été.png",
        "in/left/c.png": "left/c.png",
    }


def test_results_never_go_among_their_inputs(tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "a.jpg").touch()
    for given in (inner, inner / "a.jpg", tmp_path):
        with pytest.raises(FrameError, match="choose another --out"):
            plan_tasks([given], Ledger(inner))


def test_a_folder_that_an_earlier_version_restored_is_done(tmp_path):
    fixtures = ROOT / "tests" / "fixtures"
    folder = shutil.copytree(fixtures / "restored-folder", tmp_path / "copy")
    before = snapshot(folder)
    printed = run_main("runtime.restore", fixtures / "bundle-format-1", folder / "in", "--out", folder / "out")
    assert "of 4 files, 0 restored, 4 already done" in printed and snapshot(folder) == before


def test_of_two_runs_that_want_one_name_one_gets_it(red_halver, tmp_path):
    take_the_place, both_found_it_free = claims.take_the_place, threading.Barrier(2)

    def after_the_other(new, path):
        with suppress(threading.BrokenBarrierError):
            both_found_it_free.wait(0.5)
        take_the_place(new, path)

    def run(seed):
        source = tmp_path / str(seed) / "a.png"
        source.parent.mkdir()
        write_image(source, noise(seed=seed))
        ledger = Ledger(tmp_path / "out")
        tasks, _ = plan_tasks([source], ledger)
        return Batch(restorer, ledger).do(*tasks)

    with (
        Restorer(red_halver(), "cpu") as restorer,
        mock.patch.object(claims, "take_the_place", after_the_other),
        ThreadPoolExecutor(2) as runs,
    ):
        outcomes = list(runs.map(run, (0, 1)))
    (winner,) = (seed for seed, outcome in enumerate(outcomes) if outcome.fate == Fate.RESTORED)
    assert np.array_equal(read_image(tmp_path / "out" / "a.png"), red_halved(noise(seed=winner)))
    assert "is the result of another input" in outcomes[1 - winner].reason


@pytest.mark.parametrize("kind", ["bag", "mcap", "db3"])
def test_sigterm_keeps_a_part_that_opens_and_nothing_hidden(kind, restore, tmp_path):
    recording = write_recording(tmp_path / "drive", kind, frames=200)
    shutil.copy(recording if kind == "bag" else recording / f"drive.{kind}", tmp_path / f"a.{kind}")
    change, calls = PictureRestorer.restore, iter(range(10**6))

    def terminating(*arguments):
        if next(calls) == 40:
            os.kill(os.getpid(), signal.SIGTERM)
        return change(*arguments)

    with mock.patch.object(PictureRestorer, "restore", terminating), pytest.raises(KeyboardInterrupt):
        restore(source=f"a.{kind}")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".restored", f"a.partial.{kind}"]
    assert 0 < len(read_recording(tmp_path / "out" / f"a.partial.{kind}")["/front/image_raw_restored"]) < 200


def test_a_folder_that_cannot_be_read_costs_no_other(restore, tmp_path):
    locked = tmp_path / "in" / "lost+found"
    locked.mkdir()
    scandir = os.scandir

    def refusing(path):
        if path == locked:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with mock.patch("os.scandir", refusing), pytest.raises(FrameError, match=r"(?s)found cannot be read.* 2 restored"):
        restore()


def test_inputs_of_one_name_cost_work_in_proportion(tmp_path):
    inputs = [tmp_path / str(number) / "frame.png" for number in range(100)]
    for path in inputs:
        path.parent.mkdir()
        path.touch()
    with mock.patch.object(Path, "with_stem", autospec=True, side_effect=Path.with_stem) as names_tried:
        tasks, _ = plan_tasks(inputs, Ledger(tmp_path / "out"))
    assert len({task.target for task in tasks}) == 100 and names_tried.call_count < 500


def test_names_reach_the_terminal_as_text(red_halver, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    write_plain_video(folder / "clip\x1b[2J.mp4", "libx264", frames=2)
    for name in ("notes\r\x9b.txt", "broken\nInto out.png"):
        (folder / name).write_text("text")
    result = command("runtime.restore", red_halver(), folder, "--out", tmp_path / "out\a")
    assert all(x in result.stderr for x in (r"clip\x1b[2J.mp4", r"notes\r\x9b.txt", r"broken\nInto", r"out\x07"))
    assert not any(x in result.stderr for x in ("\x1b[2J", "\x9b", "\a"))
