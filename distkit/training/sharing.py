"""Arrays of one call that share memory, as tied weights and their gradients do."""

import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from distkit.core.devices.arrays import address
from distkit.core.devices.base import Array
from distkit.training.buffers import Buffer

Strides = tuple[int, ...]


class Tie(NamedTuple):
    """How two entries of a call lie in common memory. One entry twice overlaps itself."""

    first: int
    second: int
    # From the first's address to the second's, and the strides of both. None for one array.
    placing: tuple[int, Strides, Strides] | None


def _extent(array: Array) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    start = address(array)
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return start + below, start + above + array.itemsize


def _strides(array: Array) -> Strides:
    """Those that matter: an axis of one element may have any."""
    return tuple(stride for length, stride in zip(array.shape, array.strides) if length > 1)


def _repeats_itself(array: Array) -> bool:
    """As the results of PyTorch's `expand` and `unfold` do."""
    if array.flags.c_contiguous or not array.size:
        return False
    start, stop = _extent(array)
    return 0 in _strides(array) or stop - start < array.nbytes


def _clusters(buffers: Sequence[Buffer]) -> list[list[int]]:
    """The positions of buffers that may share memory, grouped by their ranges of addresses."""
    # The host and all GPUs have one address space, so devices need not be told apart.
    extents = sorted((*_extent(b.array), i) for i, b in enumerate(buffers) if b.array.size)
    groups: list[list[int]] = []
    end = 0
    for start, stop, position in extents:
        if start >= end:
            groups.append([])
        groups[-1].append(position)
        end = max(end, stop)
    return sorted(sorted(g) for g in groups if len(g) > 1 or _repeats_itself(buffers[g[0]].array))


def sharing(buffers: Sequence[Buffer]) -> list[int]:
    """The positions of the buffers that may share memory."""
    return sorted(itertools.chain(*_clusters(buffers)))


def arrangement(buffers: Sequence[Buffer]) -> list[tuple[int, int, int, Strides]]:
    """Lists of buffers with one arrangement have the same `ties`, which take longer to find."""
    arrays = [buffer.array for buffer in buffers]
    return [
        (i, group[0], address(arrays[i]) - address(arrays[group[0]]), _strides(arrays[i]))
        for group in _clusters(buffers)
        for i in group
    ]


def ties(buffers: Sequence[Buffer], replicas: int = 1) -> set[Tie]:
    """Where `buffers` do share memory. Each entry is a run of `replicas` of them."""
    found = set()
    for group in _clusters(buffers):
        outlines = [(i // replicas, _outline(buffers[i].array)) for i in group]
        found |= {Tie(i, i, (0, _strides(a), ())) for i, a in outlines if _repeats_itself(a)}
        for (i, a), (j, b) in itertools.combinations(outlines, 2):
            if np.shares_memory(a, b) and ((placing := _placing(a, b)) or i != j):
                found.add(Tie(i, j, placing))
    return found


def _outline(array: Array) -> np.ndarray:
    """A NumPy array at the same addresses, also on a GPU. Its values are never read."""
    interface = {
        "version": 3,
        "data": (address(array), True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _placing(a: np.ndarray, b: np.ndarray) -> tuple[int, Strides, Strides] | None:
    offset = address(b) - address(a)
    if not offset and a.shape == b.shape and _strides(a) == _strides(b):
        return None
    return offset, _strides(a), _strides(b)


def apart(buffers: Sequence[Buffer]) -> list[Buffer]:
    """`buffers`, with copies for those that share memory. `write_back` undoes it.

    So work in place reads what the caller passed, never the result for an earlier buffer.
    """
    separate = list(buffers)
    for position in sharing(buffers):
        array, device = buffers[position]
        separate[position] = Buffer(device.clone(array), device)
    return separate


def write_back(buffers: Sequence[Buffer], separate: Sequence[Buffer]) -> None:
    for own, copy in zip(buffers, separate):
        if copy is not own:
            own.device.copy(own.array, copy.array)
