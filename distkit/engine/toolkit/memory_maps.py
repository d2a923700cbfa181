"""Memory maps in the agreement check, which would have every rank read the whole file."""

import functools
import os
from typing import Any

import numpy as np

from distkit.core.mesh import Mesh
from distkit.engine.toolkit.describing import Sampled

PLAIN_ARRAYS = frozenset({np.ndarray, np.memmap})
_LARGE_BYTES = 1 << 24  # hashing this much takes far longer than asking the other ranks


def sparing_maps(
    mesh: Mesh, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What ranks compare in place of a call's arguments.

    A map that shows every rank the same part of the same file need not be read. Copies must be.
    Collective if there is a large array, since it may be a map on some ranks only.
    """
    spare = functools.partial(_spared, mesh)
    # By name, so that ranks ask about their arrays in one order.
    return tuple(map(spare, args)), {name: spare(kwargs[name]) for name in sorted(kwargs)}


def _spared(mesh: Mesh, value: Any) -> Any:
    if type(value) in (list, tuple) and not PLAIN_ARRAYS.isdisjoint(map(type, value)):
        return [_spared(mesh, entry) for entry in value]
    if type(value) not in PLAIN_ARRAYS or value.nbytes < _LARGE_BYTES:
        return value
    first, *others = mesh.transport.share(_place(value))
    return Sampled(value) if first and all(other == first for other in others) else value


def _place(array: np.ndarray) -> tuple[Any, ...] | None:
    """Which file and which part of it; None if no file tells the array's values."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    # Mode "c" keeps its writes to itself.
    if not isinstance(whole, np.memmap) or whole.filename is None or whole.mode == "c":
        return None
    try:
        file = os.stat(whole.filename)
    except OSError:
        return None
    # Hosts number a shared file system's device differently. A copy has its own time of change.
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    return file.st_ino, file.st_size, file.st_ctime_ns, start, array.strides
