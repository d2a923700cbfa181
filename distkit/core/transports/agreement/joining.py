"""Finds or makes the control state for a communicator's ranks."""

import contextlib
import time
from typing import Any

from distkit.core.errors import RankError, RankTimeoutError
from distkit.core.transports.agreement.control import Control
from distkit.core.transports.agreement.journal import current_call
from distkit.core.transports.agreement.reports import LEFT, explain_timeout, name_ranks
from distkit.core.transports.process.aborting import give_way

# By the ranks' numbers in the world. MPICH allows only about 2,000 communicators, and freeing
# one is collective, so they are kept for good and shared by every mesh over the same ranks.
controls: dict[tuple[int, ...], Control] = {}

_LOOKUP_EVERY = 1.0  # seconds


def control_for(mpi: Any, comm: Any, timeout: float) -> Control:
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError(f"comm must be an mpi4py intracommunicator with this rank in it: {comm!r}")
    own, world = comm.Get_group(), mpi.COMM_WORLD.Get_group()
    members = tuple(own.Translate_ranks(None, world))
    own.Free()
    world.Free()
    if members not in controls:
        controls[members] = Control(mpi, _duplicate(mpi, comm, members, timeout), members)
    return controls[members]


def _duplicate(mpi: Any, comm: Any, members: tuple[int, ...], timeout: float) -> Any:
    duplicate, request = comm.Idup()
    start = looked = time.monotonic()
    while not request.Test():
        now = time.monotonic()
        if timeout and now - start > timeout:
            give_way(comm.rank, 0)
            raise RankTimeoutError(explain_timeout(current_call(), timeout, members, {}))
        if now - looked > _LOOKUP_EVERY:
            if left := [rank for rank in members if _has_left(mpi, rank)]:
                give_way(comm.rank, min(r for r, m in enumerate(members) if m not in left))
                raise RankError(
                    f"{name_ranks(left)} {LEFT} without joining this mesh, while this rank "
                    f"waits in {current_call()}"
                )
            looked = time.monotonic()
        time.sleep(min((now - start) / 50, 0.01))
    return duplicate


# Before the first mesh, distkit has no communicator of its own, and a message on the user's
# could be taken by the user's receives. MPI's name service needs none. Not every launcher has it.
def _service(rank: int) -> str:
    return f"distkit-rank-{rank}-left"


def publish_departure(mpi: Any) -> None:
    with contextlib.suppress(mpi.Exception):
        mpi.Publish_name(_service(mpi.COMM_WORLD.rank), "left")


def _has_left(mpi: Any, rank: int) -> bool:
    try:
        return bool(mpi.Lookup_name(_service(rank)))
    except mpi.Exception:
        return False
