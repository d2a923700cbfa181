"""Python objects between ranks. mpi4py's own forms block, with no timeout, and hold the core."""

import pickle
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from distkit.core.transports.carriers.host import Wait

_HEAD = 8  # bytes that give a pickle's length


def all_gather(comm: Any, own: bytes, longest: int, wait: Wait) -> list[Any]:
    """Every rank's object, from its pickle. Unpickling ignores the padding to the `longest`."""
    table = bytearray(longest * comm.size)
    wait(comm.Iallgather(own.ljust(longest), table).Test)
    rows = memoryview(table)
    return [pickle.loads(rows[start:]) for start in range(0, len(table), longest)]


def all_gather_within(comm: Any, value: Any, room: int, wait: Wait) -> tuple[list[Any] | None, int]:
    """Every rank's object, or None if one is None or needs more `room`; and the room for all."""
    own = b"" if value is None else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    width = _HEAD + room
    row = len(own).to_bytes(_HEAD) + own[:room].ljust(room)
    table = bytearray(width * comm.size)
    wait(comm.Iallgather(row, table).Test)
    rows, starts = memoryview(table), range(0, len(table), width)
    sizes = [int.from_bytes(rows[start : start + _HEAD]) for start in starts]
    if max(sizes) > room or not all(sizes):
        return None, max(room, *sizes)
    return [pickle.loads(rows[start + _HEAD :]) for start in starts], room


def all_to_all(comm: Any, values: Sequence[Any], wait: Wait) -> list[Any]:
    """Hand rank `r` the object `values[r]`, and return what each rank handed this one."""
    parts = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
    sizes = np.array([len(part) for part in parts], np.int64)
    arriving = np.empty_like(sizes)
    wait(comm.Ialltoall(sizes, arriving).Test)
    counts = arriving.tolist()
    inbox = bytearray(sum(counts))
    wait(comm.Ialltoallv((b"".join(parts), sizes.tolist()), (inbox, counts)).Test)
    rows = memoryview(inbox)
    return [pickle.loads(rows[start:]) for start in accumulate(counts[:-1], initial=0)]
