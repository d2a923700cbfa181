"""Summing an array of terms over its shards, in the tree's order and in little memory."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_unshared
from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Layout, replicated, split_layout
from distkit.core.layout.placement import part_start
from distkit.core.layout.spans import spans_of
from distkit.core.layout.tree import Subtree, evaluate, halves, subtrees
from distkit.core.mesh import Mesh
from distkit.engine.storage.blockwise import each_block, made
from distkit.engine.storage.buckets import buckets, packed, unpacked
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.ordered import OrderedReduction
from distkit.engine.storage.sharded import Sharded, Slot, compute, ragged, slots
from distkit.engine.storage.summing import unify_nans

_reduction = functools.lru_cache(maxsize=64)(OrderedReduction)


@functools.lru_cache(maxsize=64)
def _subtrees(count: int, num_devices: int) -> dict[int, Subtree]:
    """The largest subtrees that lie on one device, by their first shard."""
    edges = [part_start(count, num_devices, device) for device in range(num_devices + 1)]
    held = itertools.starmap(range, itertools.pairwise(edges))
    return {tree[0]: tree for shards in held for tree in subtrees((0, count), shards)}


@functools.lru_cache(maxsize=64)
def _local_subtrees(mesh: Mesh, count: int) -> tuple[list[Subtree], list[Device]]:
    """What each local block of `combined_locally` stands for, and where it lies."""
    trees = _subtrees(count, mesh.num_devices)
    firsts = [slot for slot in slots(mesh, ragged(count)) if slot.index in trees]
    return [trees[slot.index] for slot in firsts], [slot.device for slot in firsts]


def combined_locally(data: Sharded, combine: str = "add") -> Sharded:
    """Combine terms as they arise, so that a device holds about log2(its shards) at a time.

    The result has a block for each subtree that a device holds, and None for its other shards.
    """
    mesh, layout, dtype = data.mesh, data.layout, data.dtype
    if layout.num_shards <= mesh.num_devices:
        return made(data)
    if data.stored is not None and any(block is None for block in data.stored):
        return data
    trees, here = _subtrees(layout.num_shards, mesh.num_devices), slots(mesh, layout)

    def kernel(slot: Slot) -> Array | None:
        tree = trees.get(slot.index)
        return _value(data, tree, here, getattr(slot.xp, combine)) if tree else None

    return Sharded(mesh, layout, dtype, each_block(data, kernel))


def _sums(data: Sharded) -> list[Array]:
    """Of terms that `combined_locally` gave."""
    return [block for block in data.blocks if block is not None]


def _value(data: Sharded, tree: Subtree, here: Sequence[Slot], combine: Any) -> Array:
    slot = here[tree[0] - here[0].index]
    if tree[1] - tree[0] == 1:
        return data.block(slot)
    pair = [_value(data, half, here, combine) for half in halves(tree)]
    out = pair[0] if is_unshared(pair, 0) else slot.empty(data.dtype)
    # As between ranks: which sums one device makes depends on the mesh.
    with np.errstate(all="ignore"):
        return combine(*pair, out=out)


def settle(data: Sharded, combine: str = "add") -> Sharded:
    """The replicated value of an array of terms. Any other array is returned as it is."""
    if not data.layout.is_terms:
        return data
    own = combined_locally(data, combine)
    (total,) = _settle_bucket([own], combine, may_reuse=own is not data)
    if own is not data and data.layout.num_shards == 1:
        # So that a result's NaNs do not even tell one shard from several.
        unify_nans(data.mesh.devices[0], total.blocks[0])
    return total


def settle_all(arrays: Sequence[Sharded]) -> list[Sharded]:
    """The sums of several arrays of terms, which are used up; small ones share their messages."""
    kinds = [(data.mesh, data.layout.num_shards, data.dtype) for data in arrays]
    sizes = [data.layout.size * data.dtype.itemsize for data in arrays]
    results = list(arrays)
    for members in buckets(kinds, sizes):
        totals = _settle_bucket(
            [combined_locally(arrays[i]) for i in members], "add", may_reuse=True
        )
        for member, total in zip(members, totals):
            results[member] = total
    return results


def _settle_bucket(arrays: Sequence[Sharded], combine: str, may_reuse: bool) -> list[Sharded]:
    first = arrays[0]
    mesh, count, shapes = first.mesh, first.layout.num_shards, [a.layout.shape for a in arrays]
    if count == mesh.transport.size == 1:
        return [Sharded(mesh, replicated(a.layout.shape), a.dtype, _in_c_order(a)) for a in arrays]
    trees, devices = _local_subtrees(mesh, count)
    reuse = may_reuse and bool(first.blocks) and is_unshared(first.blocks, 0)
    try:
        flat = list(map(packed, devices, zip(*map(_sums, arrays))))
        size = sum(map(math.prod, shapes))
        out = flat[0] if reuse else mesh.devices[0].empty((size,), first.dtype)
    except Exception as error:
        mesh.transport.fail(error)
        raise
    _reduction(mesh, mesh.placement, count, combine, mesh.devices[0]).run(flat, out, (), trees)
    return [Sharded(mesh, replicated(a.shape), first.dtype, [a]) for a in unpacked(out, shapes)]


def _in_c_order(lone: Sharded) -> list[Array]:
    """A sum of one term has the strides that it would have on several ranks."""
    (block,) = lone.blocks
    return [block if block.flags.c_contiguous else lone.mesh.devices[0].clone(block)]


def settle_into(data: Sharded, layout: Layout) -> Sharded:
    """The sum of terms in a split `layout`: a reduce-scatter, with the bits that `settle` gives."""
    assert layout.split is not None
    mesh, dtype, count = data.mesh, data.dtype, data.layout.num_shards
    trees = _subtrees(count, mesh.num_devices)
    own = dict(zip(_local_subtrees(mesh, count)[0], _sums(combined_locally(data))))

    def row(slot: Slot) -> Array:
        return own[trees[slot.index]][None] if slot.index in trees else slot.empty(dtype)

    def add(slot: Slot, rows: Array) -> Array:
        known = {tree: rows[i] for i, tree in enumerate(trees.values())}
        with np.errstate(all="ignore"):
            total = evaluate((0, count), known, slot.xp.add)
        if len(known) == 1:
            total = slot.device.clone(total)
        if count > 1:
            unify_nans(slot.device, total)
        return total

    # The subtrees are stacked along a new axis, and the stack is split along the layout's instead.
    shape = (len(trees), *layout.shape)
    by_tree = split_layout(shape, 0, spans_of([int(shard in trees) for shard in range(count)]))
    stack = relaid(compute(mesh, by_tree, dtype, row), layout.reshaped(shape, layout.split + 1))
    return compute(mesh, layout, dtype, add, stack)
