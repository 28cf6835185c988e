import atexit
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from export.child_process import USER_ERRORS, ChildCrash, ChildProcess, ChildTimeout, run_in_child
from runtime.errors import ModelError
from runtime.frames import parse_size

PRELUDE = "from export.child_process import run_in_child\nfrom runtime.errors import run_command\n"


def script(folder, text, **options):
    """Starts a user's script, with no main guard, from the folder above it."""
    (folder / "scripts").mkdir()
    (folder / "scripts" / "mine.py").write_text(PRELUDE + text)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "scripts/mine.py"], cwd=folder, **pipes, **options)


def refuse():
    raise ModelError("no such model")


def abort_at_exit():
    atexit.register(os.abort)


def fork_and_abort():
    if os.fork() == 0:
        signal.pause()
    os.abort()


def start_a_grandchild():
    return subprocess.Popen(["sleep", "600"]).pid


def test_a_child_takes_several_calls_and_keeps_its_state(tmp_path):
    with closing(ChildProcess()) as child:
        child.call(os.chdir, tmp_path)
        assert child.call(os.getcwd) == str(tmp_path)
        pid = child.call(os.getpid)
    assert pid != os.getpid() and not psutil.pid_exists(pid)


def test_a_child_has_the_environment_that_it_is_given():
    assert run_in_child(os.getenv, "WEATHER", env={**os.environ, "WEATHER": "fog"}) == "fog"


def test_only_the_errors_that_are_asked_for_reach_the_parent(capfd):
    with pytest.raises(ModelError, match="no such model"):
        run_in_child(refuse, reraise=USER_ERRORS)
    assert "Traceback" not in capfd.readouterr().err
    with pytest.raises(ChildCrash, match="status 1"):
        run_in_child(parse_size, "wide")
    assert "FrameError" in capfd.readouterr().err


@pytest.mark.parametrize("function", [os.abort, abort_at_exit, fork_and_abort])
def test_a_crash_is_reported_with_its_signal(function):
    with pytest.raises(ChildCrash) as crash:
        run_in_child(function, timeout=120, start_new_session=True)
    assert crash.value.status == -signal.SIGABRT


def test_a_child_that_hangs_is_killed_and_progress_is_shown_meanwhile():
    ticks = []
    with closing(ChildProcess(grace=0, while_waiting=lambda: ticks.append(1))) as child:
        pid = child.call(os.getpid)
        ticks.clear()
        with pytest.raises(ChildTimeout):
            child.call(signal.pause, timeout=2)
    assert ticks and not psutil.pid_exists(pid)


def test_a_session_ends_with_all_its_processes():
    pid = run_in_child(start_a_grandchild, start_new_session=True)
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.05)
        os.kill(pid, signal.SIGKILL)
        pytest.fail("the grandchild is still running")


def test_a_script_with_no_main_guard_runs_once_beside_the_users_own_modules(tmp_path):
    for name in ("export.py", "signal.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    with script(tmp_path, "import os\nprint('started')\nprint(run_in_child(os.getcwd))") as run:
        assert run.communicate() == (f"started\n{tmp_path}\n", "")


def test_ctrl_c_lets_the_child_clean_up_and_prints_no_traceback(tmp_path):
    work = "import time\ntry:\n print('working', flush=True)\n time.sleep(600)\nfinally:\n print('cleaned up')"
    text = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    text += f"run_command(lambda: run_in_child(exec, {work!r}))"
    with script(tmp_path, text, start_new_session=True) as run:
        assert run.stdout.readline() == "working\n"
        os.killpg(run.pid, signal.SIGINT)  # As a terminal does.
        assert run.communicate() == ("cleaned up\n", "")
    assert run.returncode == 130
