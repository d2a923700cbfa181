"""Ending the whole job, with one rank's explanation and not one from each.

Ranks in trouble cannot count on reaching each other. So the best placed one speaks and aborts at
once, and the others wait for their turn, which comes only if that rank does not.
"""

import contextlib
import os
import sys
import time
from typing import NoReturn

from distkit.core.transports.process.environment import detect_launch
from distkit.core.transports.process.runtime import running_mpi

TURN = 3.0  # seconds that a better placed rank gets to explain and end the job
_DELIVER = 0.2  # seconds for the launcher to pass on what ranks have printed


class _Queue:
    ahead = 0  # turns before this rank's


def give_way(rank: int, speaker: int) -> None:
    """Should the present trouble end the job, `speaker` explains it; else the lowest other rank."""
    deputy = 1 if speaker == 0 else 0
    _Queue.ahead = 0 if rank == speaker else 1 if rank == deputy else 2


def await_turn() -> None:
    time.sleep(_Queue.ahead * TURN)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def say(text: str) -> None:
    """One write, so that ranks do not interleave their lines.

    Programs often mute `sys.stderr` on all ranks but one, so this goes past it.
    """
    flush()
    with contextlib.suppress(OSError, ValueError):
        print(text, end="", file=sys.__stderr__, flush=True)


def abort(status: int = 1) -> NoReturn:
    flush()
    time.sleep(_DELIVER)
    mpi = running_mpi()
    if mpi and mpi.COMM_WORLD.size > 1:
        mpi.COMM_WORLD.Abort(status)
    elif detect_launch() and "MPI_LOCALRANKID" in os.environ:
        # Hydra ignores the exit of a rank that has not joined its job, but heeds this request.
        with contextlib.suppress(KeyError, OSError):
            os.write(int(os.environ["PMI_FD"]), f"cmd=abort exitcode={status}\n".encode())
    os._exit(status)
