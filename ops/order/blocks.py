"""Kernels that put one block in order along its last axis, and search it."""

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import FLOATS, is_bfloat16
from distkit.core.devices.keys import keys_of
from distkit.engine.storage.sharded import Slot
from distkit.ops.indexing.points import INDEX

# Below this length, building packed keys costs more than it saves.
_PACKED_FROM = 1 << 9


def needs_keys(slot: Slot, dtype: np.dtype) -> bool:
    """Whether the device would put such values in the wrong order.

    CuPy sorts a float vector by its bits, so a NaN with the sign bit comes first, and it compares
    float32 subnormals as zeros. NumPy's sort does not know that bfloat16 has NaNs.
    """
    return is_bfloat16(dtype) or (slot.device.kind != "cpu" and dtype.kind in FLOATS)


def comparable(slot: Slot, block: Array) -> Array:
    """What the device can sort and compare in place of `block`."""
    return keys_of(slot.xp, block) if needs_keys(slot, block.dtype) else _canonical(block)


def _canonical(block: Array) -> Array:
    """NumPy sorts bools by their bytes, and in a view of `uint8` data True is any byte but 0."""
    return block.view(np.uint8) != 0 if block.dtype == bool else block


def sorted_block(slot: Slot, block: Array, stable: bool = False) -> Array:
    """A kernel: a copy, sorted along the last axis."""
    if block.size and needs_keys(slot, block.dtype):
        return slot.xp.take_along_axis(block, block_order(slot, block), -1)
    result = slot.device.clone(_canonical(block))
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
        return xp.ascontiguousarray(xp.argsort(comparable(slot, block), -1, kind="stable"))
    # With its place in the low bits no key equals another, so NumPy's vectorised sort will do.
    packed = keys_of(xp, block).astype(np.uint64)
    packed <<= 32
    packed |= np.arange(length, dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed.view(INDEX)


def places_in(slot: Slot, run: Array, values: Array, side: str = "left") -> Array:
    """A kernel: `searchsorted` in a sorted block, for values of its dtype from any device."""
    if not run.size or not values.size:
        return slot.device.zeros(values.shape, INDEX)
    wanted = slot.device.put(values).reshape(-1)
    if slot.device.kind == "cpu":  # a GPU's `xp` makes the keys as it searches
        run, wanted = comparable(slot, run), comparable(slot, wanted)
    return slot.xp.searchsorted(run, wanted, side=side).reshape(values.shape)
