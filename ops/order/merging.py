"""The distributed sort: shards sort their own elements, swap runs once, and sort what arrives.

The runs are cut at exact ranks, with equal values dealt out in shard order. So every shard ends
up as long as it began, however many values are equal, and equal values keep their order.
"""

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.engine.kernels import picking
from distkit.engine.storage.letters import from_all
from distkit.engine.storage.route import Counts, carry_runs, nonzero_counts
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block, slots
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.blocks import block_order, needs_keys, places_in, sorted_block
from distkit.ops.order.selecting import values_at

# Up to this many sorted runs are merged sooner than they are sorted anew.
_FEW_RUNS = 4


def _runs_to_swap(runs: Sharded) -> tuple[list[Counts], list[Counts]]:
    """For each local shard, how many elements it sends to each shard, and gets from each."""
    mesh, layout = runs.mesh, runs.layout
    edges = layout.spans.bounds[1]
    splitters = values_at(runs, edges, as_cuts=True)

    def around(slot: Slot, run: Array) -> list[np.ndarray]:
        return [HOST.put(places_in(slot, run, splitters, side)) for side in ("left", "right")]

    shared = from_all(mesh, layout, per_block(mesh, layout, around, runs))
    less, up_to = np.array(shared).transpose(1, 0, 2)
    equal = up_to - less
    still_wanted = edges - less.sum(axis=0) - (equal.cumsum(axis=0) - equal)
    sizes = np.diff(less + np.clip(still_wanted, 0, equal), axis=1, prepend=0)

    def listed(table: np.ndarray) -> list[Counts]:
        return [nonzero_counts(table[slot.index]) for slot in slots(mesh, layout)]

    return listed(sizes), listed(sizes.T)


def _needs_merging(data: Sharded) -> bool:
    layout = data.layout
    return layout.split == layout.ndim - 1 and max(layout.spans.counts) < layout.size


def _taken(slot: Slot, block: Array, order: Array) -> Array:
    return block[order]


def _merges(slot: Slot, runs: Array, arrivals: list[Counts]) -> bool:
    is_numpys = slot.device.kind == "cpu" and not needs_keys(slot, runs.dtype)
    return is_numpys and len(arrivals[slot.position]) <= _FEW_RUNS


def _merged(slot: Slot, runs: Array, arrivals: list[Counts], stable: bool) -> Array:
    if not _merges(slot, runs, arrivals):
        return sorted_block(slot, runs, stable)
    return picking.merged(runs, [count for _, count in arrivals[slot.position]])


def _merged_order(slot: Slot, runs: Array, arrivals: list[Counts]) -> Array:
    if not _merges(slot, runs, arrivals):
        return block_order(slot, runs)
    return picking.merged_order(runs, [count for _, count in arrivals[slot.position]])


def sorted_lines(data: Sharded, stable: bool) -> Sharded:
    """Real numbers sorted along the last axis, which only a vector may have split."""
    mesh, layout, dtype = data.mesh, data.layout, data.dtype
    runs = compute(mesh, layout, dtype, sorted_block, data, stable)
    if not _needs_merging(data):
        return runs
    departures, arrivals = _runs_to_swap(runs)
    runs = carry_runs(runs, departures, arrivals)
    return compute(mesh, layout, dtype, _merged, runs, arrivals, stable)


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
        return places[_merged_order(slot, arrived, swaps[1])]

    return compute(mesh, layout, INDEX, merged, runs, order)
