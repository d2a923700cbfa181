"""Kernels that put one block in order along its last axis."""

import numpy as np

from distkit.devices.base import Array
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.keys import keys_of
from distkit.storage.sharded import Slot

# Below this length, building packed keys costs more than it saves.
_PACKED_FROM = 1 << 9


def sorted_block(slot: Slot, block: Array, stable: bool = False) -> Array:
    """A kernel: a copy, sorted along the last axis."""
    result = slot.device.clone(block)
    if result.size:
        result.sort()
    if stable and block.dtype.kind == "f":
        # Only among zeros and NaNs can a stable order be told from another, which is much quicker.
        for alike in (lambda a: a == 0, lambda a: a != a):
            result[alike(result)] = block[alike(block)]
    return result


def block_order(slot: Slot, block: Array) -> Array:
    """A kernel: the stable `argsort` along the last axis."""
    xp, length = slot.xp, block.shape[-1]
    if not block.size:
        return slot.device.empty(block.shape, INDEX)
    if slot.device.kind != "cpu" or block.itemsize != 4 or not _PACKED_FROM <= length < 1 << 32:
        return xp.ascontiguousarray(xp.argsort(block, -1, kind="stable"))
    # With its place in the low bits no key equals another, so NumPy's vectorised sort will do.
    packed = keys_of(xp, block).astype(np.uint64)
    packed <<= 32
    packed |= np.arange(length, dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed.view(INDEX)
