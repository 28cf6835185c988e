"""Cases that take no real time, for the timing harness to open in its processes."""

import os
import signal
from pathlib import Path


def steady(frame, threads, seconds, log):
    def run():
        with Path(log).open("a") as file:
            file.write(f"{seconds}\n")
        return seconds / 2, seconds

    return run


def killed(frame, threads):
    return lambda: os.kill(os.getpid(), signal.SIGKILL)


def greedy(frame, threads):
    return lambda: bytearray(1 << 60)


def broken(frame, threads):
    raise RuntimeError("no such kernel\nand a long story")


def holding(frame, threads, while_opening_mb, while_running_mb):
    b"x" * (while_opening_mb * 10**6)

    def run():
        b"x" * (while_running_mb * 10**6)
        return 1, 1

    return run
