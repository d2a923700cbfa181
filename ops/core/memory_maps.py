"""Memory maps in the agreement check, which would have every rank read the whole file."""

import os
from typing import Any

import numpy as np

from distkit.mesh import Mesh
from distkit.ops.core.describing import Sampled


def sparing_maps(mesh: Mesh, value: Any) -> Any:
    """What ranks compare in place of `value`, or of a list's entries. Collective for a map.

    One that shows every rank the same part of the same file need not be read. Copies must be.
    """
    if type(value) is list and np.memmap in map(type, value):
        return [sparing_maps(mesh, entry) for entry in value]
    if type(value) is not np.memmap:
        return value
    first, *others = mesh.transport.share(_place(value))
    return Sampled(value) if first and all(other == first for other in others) else value


def _place(array: np.memmap) -> tuple[Any, ...] | None:
    """Which file and which part of it; None if the file does not tell the array's values."""
    whole = array
    while type(whole.base) is np.memmap:
        whole = whole.base
    if array.filename is None or array.mode == "c":  # "c" keeps its writes to itself
        return None
    try:
        file = os.stat(array.filename)
    except OSError:
        return None
    # Hosts number a shared file system's device differently. A copy has its own time of change.
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    return file.st_ino, file.st_size, file.st_ctime_ns, start, array.strides
