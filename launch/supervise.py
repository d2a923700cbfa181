"""Run a launcher to its end, pass signals on to it, and leave no process behind."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from distkit.launch.errors import LaunchError

GRACE_SECONDS = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def supervise(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path | None = None,
    *,
    output: IO[bytes] | None = None,
    timeout: int = 0,
) -> int:
    """Run `command` and return its status, or -N if signal N ended it (SIGALRM: `timeout`)."""
    # Ranks are in process groups of their own; adopting orphans is the one way to find them all.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    bystanders = _children()
    # A signal must wait for its handler, or it would end this process and not the job.
    handled = (*_STOP_SIGNALS, *_USER_SIGNALS, signal.SIGALRM)
    signal.pthread_sigmask(signal.SIG_BLOCK, handled)
    try:
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdout=output, stderr=output, preexec_fn=_prepare_child
        )
        stopper = _Stopper(process)
        previous = stopper.install()
    except OSError as error:
        raise LaunchError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
    signal.alarm(timeout)
    status = _wait_for(process)
    signal.alarm(0)
    if status or stopper.cause:
        _end_adopted(bystanders)
    for number, handler in previous.items():
        signal.signal(number, handler)
    return -stopper.cause or status


def _wait_for(process: subprocess.Popen[bytes]) -> int:
    """Wait for `process`, and meanwhile for adopted orphans, which would linger as zombies."""
    while process.returncode is None:
        pid, status = os.wait()
        if pid == process.pid:
            process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode


class _Stopper:
    """Ends a process by degrees: the signal received, then SIGTERM, then SIGKILL."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.cause = 0
        self.remaining = [signal.SIGTERM, signal.SIGKILL]

    def install(self) -> dict[signal.Signals, Any]:
        handlers = {
            **dict.fromkeys(_STOP_SIGNALS, self.stop),
            **dict.fromkeys(_USER_SIGNALS, self.send),
            signal.SIGALRM: self.escalate,
        }
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
            del handlers[signal.SIGHUP]
        return {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def send(self, number: int, frame: object = None) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def stop(self, number: int, frame: object) -> None:
        if self.cause:
            return
        self.cause = number
        # Ctrl-C reached the child too, and a second one would cut its clean-up short.
        if number != signal.SIGINT or not _in_foreground():
            self.send(number)
        signal.alarm(GRACE_SECONDS)

    def escalate(self, number: int, frame: object) -> None:
        self.cause = self.cause or number
        if self.remaining:
            self.send(self.remaining.pop(0))
            signal.alarm(GRACE_SECONDS)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _prepare_child() -> None:
    # Even SIGKILL to this process then ends the job.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    # A shell starts background commands deaf to SIGINT, but this process passes that signal on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _end_adopted(spared: set[int]) -> None:
    """End the job's remaining processes; each death hands this process the next generation.

    They get some time first, since one of them may have its own clean-up to do.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    asked: set[int] = set()
    while children := _children() - spared:
        for pid in children:
            try:
                if time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    os.kill(pid, signal.SIGTERM)
            except PermissionError:
                spared.add(pid)
            os.waitpid(pid, os.WNOHANG)
        asked |= children
        time.sleep(0.02)


def _children() -> set[int]:
    children = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(stat.parent.name))
    return children
