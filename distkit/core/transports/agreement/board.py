"""Shared memory in which the ranks of one host see that they agree, sooner than by messages.

Small arrays travel with that agreement, so that they need no round of their own.

It is a file with no name, which even a killed job cannot leave behind. An MPI window would do,
but Open MPI prints errors for one on machines without UCX hardware.
"""

import mmap
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from distkit.core.transports.agreement._board import (
    DIFFERENT,
    SEAT_BYTES,
    collect,
    dissent,
    meet,
    post,
)

__all__ = ["DIFFERENT", "collect", "dissent", "meet", "open_board", "open_desks", "post"]

_DESK_BYTES = 1 << 20  # what a rank writes stays in the cache until the others have read it
_SPARE = 8  # times the desks' size. MPI's own files grow too, and crash if there is no room.


def open_board(mpi: Any, comm: Any) -> memoryview | None:
    """A board for `comm`'s ranks, or None on all of them if they cannot share memory."""
    host = comm.Split_type(mpi.COMM_TYPE_SHARED)
    together = host.size == comm.size > 1
    host.Free()
    if not together:
        return None
    return _shared(mpi, comm, SEAT_BYTES * comm.size)


def open_desks(mpi: Any, comm: Any) -> memoryview | None:
    """For ranks with a board: an equal part for each, through which large sums pass."""
    size = _DESK_BYTES * comm.size
    has_room = comm.bcast(comm.rank or shutil.disk_usage("/dev/shm").free >= _SPARE * size)
    return _shared(mpi, comm, size) if has_room else None


def _shared(mpi: Any, comm: Any, size: int) -> memoryview | None:
    with ExitStack() as cleanup:
        offer = comm.bcast(None if comm.rank else _create(size, cleanup))
        memory = _attach(*offer) if offer else None
        return memory if comm.allreduce(memory is not None, mpi.LAND) else None


def _create(size: int, cleanup: ExitStack) -> tuple[str, os.stat_result] | None:
    """Where other processes find the new file until the clean-up, and how they recognise it."""
    with suppress(OSError):
        # Not `os.memfd_create`, which conda's builds of Python lack.
        file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115
        cleanup.enter_context(file)
        # With no room this is an error; a file that was merely extended would end in SIGBUS.
        os.posix_fallocate(file.fileno(), 0, size)
        return f"/proc/{os.getpid()}/fd/{file.fileno()}", os.fstat(file.fileno())
    return None


def _attach(path: str, offered: os.stat_result) -> memoryview | None:
    with suppress(OSError):
        # In another container, that process id is another process's.
        if os.path.samestat(os.stat(path), offered):
            with open(path, "r+b") as file:
                return memoryview(mmap.mmap(file.fileno(), 0))
    return None
