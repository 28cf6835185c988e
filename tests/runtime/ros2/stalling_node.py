"""The node's command, with a network that hangs from the second frame of a camera on."""

import threading

from runtime.errors import run_command
from runtime.ros2.__main__ import main
from runtime.video.shot import Shot

_restore, _served = Shot.restore, threading.Event()


def _restore_once(*arguments, **options):
    if _served.is_set():
        threading.Event().wait()
    _served.set()
    return _restore(*arguments, **options)


if __name__ == "__main__":
    Shot.restore = _restore_once
    run_command(main)
