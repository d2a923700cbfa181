"""Clearing away the processes and shared memory that a job leaves on this machine, on Linux."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from pathlib import Path

CLEAN_UP_SECONDS = 2
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> set[int]:
    """Ranks are in process groups of their own; adopting orphans is the one way to find them all.

    Returns the children that this process has already.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    return _children()


def end_with_parent(number: int = signal.SIGTERM) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def end_adopted(spared: set[int]) -> None:
    """End the job's remaining processes; each death hands this process the next generation.

    They get some time first, since one of them may have its own clean-up to do.
    """
    deadline = time.monotonic() + CLEAN_UP_SECONDS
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


def remove_shared_memory(paths: set[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            Path("/dev/shm", Path(path).name).unlink()


def _children() -> set[int]:
    children = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(stat.parent.name))
    return children
