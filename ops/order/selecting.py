"""Finding the values of given ranks in a split vector without sorting it. Only counts travel."""

import math
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.devices.keys import key_dtype, keys_of, values_of
from distkit.core.layout.layouts import terms
from distkit.engine.storage.blockwise import later
from distkit.engine.storage.letters import from_all
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block, ragged
from distkit.engine.storage.terms import settle
from distkit.ops.elementwise.functions import extremes
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.blocks import places_in, sorted_block

_SAMPLE = 1 << 15  # elements
_MOST_RANGES = 5  # each costs a pass over the data


def count_before(runs: Sharded, values: Array, side: str = "left") -> Sharded:
    """How many elements of all the sorted blocks come before each of `values`; replicated."""
    mesh, shards = runs.mesh, runs.layout.num_shards
    return settle(later(mesh, terms(values.shape, shards), INDEX, places_in, runs, values, side))


def values_at(runs: Sharded, ranks: np.ndarray, as_cuts: bool = False) -> np.ndarray:
    """The elements at `ranks` among all of the sorted blocks `runs`, on the host.

    Such an element has the greatest key that no more than its rank of elements come before. Each
    round settles some bits of that key, so the rounds do not depend on how the values are spread.
    `as_cuts` stops sooner, at any values that just so many elements come before.
    """
    unsigned, each = key_dtype(runs.dtype), np.arange(len(ranks))
    width = 8 if len(ranks) <= 32 else 4  # more rounds, where their messages would be long
    least, most = _key_range(runs)
    found = np.full(len(ranks), least, unsigned)
    if as_cuts:
        found[ranks == runs.layout.size] = most
    for shift in reversed(range(0, int(most - least).bit_length(), width)):
        steps = np.arange(1 << width).astype(unsigned) << unsigned.type(shift)
        probes = found[:, None] + np.minimum(steps, most - found[:, None])
        before = HOST.put(count_before(runs, values_of(probes, runs.dtype)).blocks[0])
        chosen = each, (before <= ranks[:, None]).sum(axis=1) - 1
        found = probes[chosen]
        if as_cuts and ((before[chosen] == ranks) | (found == most)).all():
            break
    return values_of(found, runs.dtype)


def _key_range(runs: Sharded) -> tuple[Any, Any]:
    """The least and the greatest key in the sorted blocks."""

    def ends(slot: Slot, run: Array) -> list[int]:
        return keys_of(np, HOST.put(run[:: max(len(run) - 1, 1)].copy())).tolist()

    shared = from_all(runs.mesh, runs.layout, per_block(runs.mesh, runs.layout, ends, runs))
    keys = np.array([key for pair in shared for key in pair], key_dtype(runs.dtype))
    return keys.min(), keys.max()


def _sorted(data: Sharded) -> Sharded:
    return compute(data.mesh, data.layout, data.dtype, sorted_block, data)


def _within(data: Sharded, low: Any, high: Any, ranks: np.ndarray) -> np.ndarray | None:
    """The values at `ranks`, from the elements between `low` and `high`; None if one is outside."""

    def kernel(slot: Slot, block: Array) -> tuple[Array, int]:
        is_less = block < low
        return sorted_block(slot, block[(block <= high) & ~is_less]), int(
            slot.xp.count_nonzero(is_less)
        )

    found = per_block(data.mesh, data.layout, kernel, data)
    own = sum(less for _, less in found), sum(len(run) for run, _ in found)
    less, between = map(sum, zip(*data.mesh.transport.share(own)))
    if ranks[0] < less or ranks[-1] >= less + between:
        return None
    runs = Sharded(data.mesh, ragged(data.layout.num_shards), data.dtype, [run for run, _ in found])
    return values_at(runs, ranks - less)


def _by_sample(data: Sharded, ranks: np.ndarray) -> np.ndarray | None:
    """The values at a few rising `ranks`. A sample tells the narrow range to sort for each.

    None if the ranks are too many, or if the sample misleads.
    """
    size, (least, most) = data.layout.size, extremes(data.dtype)
    stride = size // _SAMPLE | 1  # odd, so that it falls in step with fewer periods of the data
    count = sum(-(-length // stride) for length in data.layout.spans.counts)
    margin = 2 * math.isqrt(count)  # four standard deviations of a rank in the sample
    groups = np.split(ranks, np.flatnonzero(np.diff(ranks) > 2 * margin * stride) + 1)
    if len(groups) > _MOST_RANGES:
        return None
    sample = compute(
        data.mesh,
        ragged(data.layout.num_shards),
        data.dtype,
        lambda slot, block: sorted_block(slot, block[::stride]),
        data,
    )
    ends = np.array([group[[0, -1]] for group in groups]) * count // size + [-margin, margin]
    bounds = values_at(sample, np.clip(ends, 0, count - 1).ravel()).reshape(-1, 2)
    bounds[ends < 0], bounds[(ends >= count) | (bounds != bounds)] = least, most
    found = []
    for (low, high), group in zip(bounds, groups):
        if (values := _within(data, low, high, group)) is None:
            return None
        found.append(values)
    return np.concatenate(found)


def selected(data: Sharded, ranks: np.ndarray) -> np.ndarray:
    """The elements that a sort of the split vector would put at `ranks`, on the host."""
    distinct, places = np.unique(ranks, return_inverse=True)
    is_long = data.layout.size >= 8 * _SAMPLE and len(ranks)
    found = _by_sample(data, distinct) if is_long else None
    return (values_at(_sorted(data), distinct) if found is None else found)[places]
