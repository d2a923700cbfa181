"""Arrays of one call that share memory, as tied weights and their gradients do."""

from collections.abc import Sequence

from distkit.devices.arrays import address
from distkit.devices.base import Array
from distkit.errors import warn
from distkit.training.buffers import Buffer


def _extent(array: Array) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    start = address(array)
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return start + below, start + above + array.itemsize


def sharing(buffers: Sequence[Buffer]) -> list[int]:
    """The positions of the buffers whose range of addresses meets another's."""
    # The host and all GPUs have one address space, so devices need not be told apart.
    extents = sorted((*_extent(b.array), i) for i, b in enumerate(buffers) if b.array.size)
    found: set[int] = set()
    end = furthest = 0
    for start, stop, position in extents:
        if start < end:
            found |= {position, furthest}
        if stop > end:
            end, furthest = stop, position
    return sorted(found)


def apart(buffers: Sequence[Buffer]) -> list[Buffer]:
    """`buffers`, with copies for those that share memory. `write_back` undoes it.

    So work in place reads what the caller passed, never the result for an earlier buffer.
    """
    separate = list(buffers)
    for position in sharing(buffers):
        array, device = buffers[position]
        separate[position] = Buffer(device.clone(array), device)
    return separate


def write_back(op: str, buffers: Sequence[Buffer], separate: Sequence[Buffer]) -> None:
    pairs = [(own, copy.array) for own, copy in zip(buffers, separate) if copy is not own]
    for (array, device), result in pairs:
        device.copy(array, result)
    # Arrays can be tied on one rank and not on another. The last one written is surely intact.
    if not all(device.call(_same, array, result) for (array, device), result in pairs[:-1]):
        warn(
            f"{op}: arrays that share memory on this rank have different results, and only the "
            "last is kept. Give each its own memory, or tie them alike on every rank."
        )


def _same(a: Array, b: Array) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())
