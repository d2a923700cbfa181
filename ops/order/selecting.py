"""Finding the values of given ranks in a split vector with sorted shards. Only counts travel."""

import numpy as np

from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.layout.layouts import terms
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.keys import key_dtype, values_of
from distkit.storage.deferred import Deferred
from distkit.storage.sharded import Sharded, Slot
from distkit.storage.terms import settle


def places_in(slot: Slot, run: Array, values: Array, side: str = "left") -> Array:
    """A kernel: `searchsorted` in a sorted block, for values of its dtype from any device."""
    if not run.size or not values.size:
        return slot.device.zeros(values.shape, INDEX)
    places = slot.xp.searchsorted(run, slot.device.put(values).reshape(-1), side=side)
    return places.reshape(values.shape)


def count_before(runs: Sharded, values: Array, side: str = "left") -> Sharded:
    """How many elements of all the sorted blocks come before each of `values`; replicated."""
    mesh, shards = runs.mesh, runs.layout.num_shards
    return settle(Deferred(mesh, terms(values.shape, shards), INDEX, places_in, runs, values, side))


def values_at(runs: Sharded, ranks: np.ndarray) -> np.ndarray:
    """The elements that a sort would put at `ranks`, on the host.

    Such an element has the greatest key that no more than its rank of elements come before. Each
    round settles some bits of that key, so the rounds do not depend on how the values are spread.
    """
    unsigned = key_dtype(runs.dtype)
    width = 8 if len(ranks) <= 32 else 4  # more rounds, where their messages would be long
    found = np.zeros(len(ranks), unsigned)
    for shift in reversed(range(0, 8 * unsigned.itemsize, width)):
        probes = found[:, None] | (np.arange(1 << width).astype(unsigned) << unsigned.type(shift))
        before = HOST.put(count_before(runs, values_of(probes, runs.dtype)).blocks[0])
        found = probes[np.arange(len(ranks)), (before <= ranks[:, None]).sum(axis=1) - 1]
    return values_of(found, runs.dtype)
