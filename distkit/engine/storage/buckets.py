"""Packing small arrays together, so that they share a message."""

import math
from collections.abc import Hashable, Iterator, Sequence

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape

# An array this large travels alone: copying it would cost more than a message of its own.
ALONE_BYTES = 1 << 18
BUCKET_BYTES = 1 << 24


def buckets(kinds: Sequence[Hashable], sizes: Sequence[int]) -> list[list[int]]:
    """Group positions by kind, into buckets of bounded size."""
    groups: list[list[int]] = []
    filling: dict[Hashable, tuple[list[int], int]] = {}
    for position, (kind, size) in enumerate(zip(kinds, sizes)):
        if size >= ALONE_BYTES:
            groups.append([position])
            continue
        members, total = filling.get(kind, ([], BUCKET_BYTES + 1))
        if total + size > BUCKET_BYTES:
            members, total = [], 0
            groups.append(members)
        members.append(position)
        filling[kind] = members, total + size
    return groups


def is_own_bucket(arrays: Sequence[Array]) -> bool:
    return len(arrays) == 1 and bool(arrays[0].flags.c_contiguous)


def packed(device: Device, arrays: Sequence[Array]) -> Array:
    """The elements of `arrays` as one flat array: a view if `is_own_bucket`, else a copy."""
    if is_own_bucket(arrays):
        return arrays[0].reshape(-1)
    flat = device.empty((sum(array.size for array in arrays),), arrays[0].dtype)
    for place, array in zip(unpacked(flat, [array.shape for array in arrays]), arrays):
        device.copy(place, array)
    return flat


def unpacked(flat: Array, shapes: Sequence[Shape]) -> Iterator[Array]:
    """Consecutive views of `flat` in these shapes."""
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        yield flat[start:stop].reshape(shape)
        start = stop
