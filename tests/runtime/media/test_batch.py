import shutil
from unittest import mock

import numpy as np
import pytest

from runtime import FrameError
from runtime.bundle.formats import Formats
from runtime.media.batch import Batch
from runtime.media.images import read_image, write_image
from runtime.media.ledger import Ledger
from runtime.media.sources import open_frames
from runtime.media.tasks import plan_tasks
from tests.helpers import noise, red_halved, run_main, snapshot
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
    change, calls = Batch._change, iter(range(10**6))

    def counted(batch, picture):
        if next(calls) >= after:
            raise KeyboardInterrupt
        return change(batch, picture)

    return mock.patch.object(Batch, "_change", counted)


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
    assert 10 < (kept := len(open_frames(result := tmp_path / "out" / "a.mp4"))) <= 20
    assert f"is in {result}" in caplog.text and "with 1 to do" in caplog.text
    with interrupting(8), pytest.raises(KeyboardInterrupt):
        restore(source="a.mp4")
    assert len(open_frames(result)) == kept and "1 restored" in restore(source="a.mp4")
    with interrupting(20), pytest.raises(KeyboardInterrupt):
        restore("--compare", "--overwrite", source="a.mp4")
    assert len(open_frames(result)) == len(TIMES) and len(open_frames(part := result.with_stem("a.partial"))) > 10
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
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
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
    (inner := tmp_path / "inner").mkdir()
    (inner / "a.jpg").touch()
    for given in (inner, inner / "a.jpg", tmp_path):
        with pytest.raises(FrameError, match="choose another --out"):
            plan_tasks([given], Ledger(inner))
