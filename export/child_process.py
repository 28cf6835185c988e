"""Calling functions in a new Python process, for work that can crash, hang or fill the memory.

multiprocessing would run the user's script again in the child, and cannot give it an environment of its own.
"""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from export.code_hash import ROOT
from runtime.errors import FairweatherError

Result = TypeVar("Result")

#: The errors that `run_command` reports in one line.
USER_ERRORS = (FairweatherError, OSError, MemoryError, ModuleNotFoundError)
#: Imports our packages from ROOT, and nothing from the working folder: that may hold an export.py, as YOLOv5's does.
_CHILD_PROGRAM = """
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
from export.child_process import serve
serve(int(sys.argv[2]))
"""
_POLL_SECONDS = 0.25


class ChildCrash(FairweatherError):
    def __init__(self, status: int) -> None:
        super().__init__(f"a child process ended with status {status}")
        #: The exit status, or minus the number of the signal that killed it.
        self.status = status


class ChildTimeout(FairweatherError):
    """A call took longer than it was allowed."""


class ChildProcess:
    """A process that takes calls until it is closed. Functions, arguments and results must be picklable.

    An error of a class in `reraise` is raised again in the parent. Any other prints its traceback and ends the child.
    `grace` is the seconds that the child gets to clean up when it is closed. `while_waiting` is called several times
    a second during a call. The other options are Popen's; with `start_new_session`, its own children end with it.
    """

    def __init__(
        self,
        reraise: tuple[type[Exception], ...] = (),
        grace: float = 5,
        while_waiting: Callable[[], object] = lambda: None,
        **popen_options: Any,
    ) -> None:
        self._reraise = reraise
        self._grace = grace
        self._while_waiting = while_waiting
        self._leads_a_session = popen_options.get("start_new_session", False)
        self._connection, childs_end = Pipe()
        with childs_end:
            descriptor = childs_end.fileno()
            command = [sys.executable, "-c", _CHILD_PROGRAM, str(ROOT), str(descriptor)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor], **popen_options)

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float = math.inf) -> Result:
        deadline = time.monotonic() + timeout
        try:
            self._connection.send((function, arguments, self._reraise))
            while not self._connection.poll(_POLL_SECONDS):
                if self._process.poll() is not None:  # A process that it forked can keep the connection open.
                    raise EOFError
                self._keep_waiting(deadline)
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ChildCrash(self.finish(deadline)) from None
        if error is not None:
            raise error
        return result

    def finish(self, deadline: float) -> int:
        """Tells the child to exit, and gives its status. `deadline` is a time of `time.monotonic`."""
        self._connection.close()
        while True:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(_POLL_SECONDS)
            self._keep_waiting(deadline)

    def _keep_waiting(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise ChildTimeout("a child process did not finish in time")
        self._while_waiting()

    def close(self) -> None:
        self._connection.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._grace)
        finally:
            if self._leads_a_session:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()


def run_in_child(function: Callable[..., Result], *arguments: Any, timeout: float = math.inf, **options: Any) -> Result:
    """One call in a new process, which must then exit cleanly. The options are those of `ChildProcess`."""
    deadline = time.monotonic() + timeout
    child = ChildProcess(**options)
    try:
        result = child.call(function, *arguments, timeout=timeout)
        status = child.finish(deadline)
    finally:
        child.close()
    if status != 0:
        raise ChildCrash(status)
    return result


def serve(descriptor: int) -> None:
    """The child's side: answers calls until the parent closes the connection. The parent reports a Ctrl-C."""
    connection = Connection(descriptor)
    try:
        while True:
            try:
                function, arguments, reraise = connection.recv()
            except (EOFError, OSError):
                return
            answer: tuple[Any, Exception | None]
            try:
                answer = function(*arguments), None
            except reraise as error:
                answer = None, error
            with suppress(ConnectionError):  # The parent may have stopped waiting.
                connection.send(answer)
    except KeyboardInterrupt:
        sys.exit(130)
