"""Finds the rank among a process's ancestors, where none of them has imported distkit."""

import contextlib
import os
import sys
from pathlib import Path

from distkit.core.transports.process.environment import detect_launch, launch_in


def find_owner() -> int:
    """The id of the process that has this one's place in the job; usually its own.

    A wrapper script hands the place on to its child. A parent that has loaded MPI, or that runs
    this process as a `multiprocessing` worker, keeps it.
    """
    workers = sys.modules.get("multiprocessing.process")
    if workers and (parent := workers.parent_process()):
        return int(parent.pid)
    pid = os.getppid()
    with contextlib.suppress(OSError):  # only Linux has /proc, and the launcher may be root's
        while launch_in(_environment(pid)) == detect_launch():
            if b"/mpi4py/MPI." in _read(pid, "maps"):
                return pid
            pid = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
    return os.getpid()


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


def _environment(pid: int) -> dict[str, str]:
    entries = os.fsdecode(_read(pid, "environ")).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries)
