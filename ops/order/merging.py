"""The distributed sort: shards sort their own elements, swap runs once, and sort what arrives.

The runs are cut at exact ranks, with equal values dealt out in shard order. So every shard ends
up as long as it began, however many values are equal, and equal values keep their order.
"""

import numpy as np

from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.keys import keys_of
from distkit.ops.order.selecting import places_in, values_at
from distkit.storage.route import Counts, carry_runs
from distkit.storage.sharded import Sharded, Slot, compute, per_block, slots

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


def _runs_to_swap(runs: Sharded) -> tuple[list[Counts], list[Counts]]:
    """For each local shard, how many elements it sends to each shard, and gets from each."""
    mesh, layout = runs.mesh, runs.layout
    edges = layout.spans.bounds[1]
    splitters = values_at(runs, np.minimum(edges, layout.size - 1))

    def around(slot: Slot, run: Array) -> list[np.ndarray]:
        return [HOST.put(places_in(slot, run, splitters, side)) for side in ("left", "right")]

    shared = mesh.transport.share(per_block(mesh, layout, around, runs))
    less, up_to = np.array([pair for own in shared for pair in own]).transpose(1, 0, 2)
    equal = up_to - less
    still_wanted = edges - less.sum(axis=0) - (equal.cumsum(axis=0) - equal)
    sizes = np.diff(less + np.clip(still_wanted, 0, equal), axis=1, prepend=0)

    def listed(table: np.ndarray) -> list[Counts]:
        rows = (table[slot.index] for slot in slots(mesh, layout))
        return [[(int(other), int(row[other])) for other in np.flatnonzero(row)] for row in rows]

    return listed(sizes), listed(sizes.T)


def _needs_merging(data: Sharded) -> bool:
    layout = data.layout
    return layout.split == layout.ndim - 1 and max(layout.spans.counts) < layout.size


def _taken(slot: Slot, block: Array, order: Array) -> Array:
    return block[order]


def _in_place(slot: Slot, block: Array, stable: bool) -> Array:
    if stable or not block.size:
        return sorted_block(slot, block, stable)
    block.sort()
    return block


def sorted_lines(data: Sharded, stable: bool) -> Sharded:
    """Real numbers sorted along the last axis, which only a vector may have split."""
    mesh, layout, dtype = data.mesh, data.layout, data.dtype
    runs = compute(mesh, layout, dtype, sorted_block, data, stable)
    if not _needs_merging(data):
        return runs
    runs = carry_runs(runs, *_runs_to_swap(runs))
    return compute(mesh, layout, dtype, _in_place, runs, stable)


def line_order(data: Sharded) -> Sharded:
    """The stable `argsort` of what `sorted_lines` takes."""
    mesh, layout = data.mesh, data.layout
    order = compute(mesh, layout, INDEX, block_order, data)
    if not _needs_merging(data):
        return order
    runs = compute(mesh, layout, data.dtype, _taken, data, order)
    swaps = _runs_to_swap(runs)
    runs = carry_runs(runs, *swaps)
    per_block(mesh, layout, lambda slot, own: slot.xp.add(own, slot.start, out=own), order)
    order = carry_runs(order, *swaps)

    def merged(slot: Slot, arrived: Array, places: Array) -> Array:
        return places[block_order(slot, arrived)]

    return compute(mesh, layout, INDEX, merged, runs, order)
