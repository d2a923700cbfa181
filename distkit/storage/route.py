"""Movement that depends on values: each point goes to the shard that owns it, and back."""

from typing import NamedTuple

import numpy as np

from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.layout.layouts import Layout
from distkit.layout.spans import Spans
from distkit.storage.sharded import Sharded, Slot, compute, per_block, ragged, slots

_ROUTE = 3  # the signature of a routed exchange


class _Run(NamedTuple):
    """Consecutive points of a block that go to, or come from, the shard `other`."""

    other: int
    rows: slice


class Route:
    """Connects the shards that ask for points with the shards, of `spans`, that own them.

    `coordinates` has a point in each row of its last axis; `column` of it is the row of the split
    axis. An owner sees its points in order of the asking shard, and in C order within one.
    """

    def __init__(self, coordinates: Sharded, column: int, spans: Spans) -> None:
        self.mesh = mesh = coordinates.mesh
        self.layout = ragged(len(spans))
        self._point_axes = coordinates.layout.ndim - 1
        found = per_block(mesh, self.layout, _sort_by_owner, coordinates, column, spans)
        self._order = Sharded(mesh, self.layout, np.dtype(np.intp), [order for order, _ in found])
        self._asked = [_runs(counts) for _, counts in found]
        self._owned = self._tell_owners([counts for _, counts in found])

    def to_owners(self, data: Sharded) -> Sharded:
        """From an entry per point, laid out like the coordinates, to each owner's list of them."""
        entry = data.layout.shape[self._point_axes :]

        def sort(slot: Slot, block: Array, order: Array) -> Array:
            return block.reshape(len(order), *entry)[order]

        ordered = compute(self.mesh, self.layout, data.dtype, sort, data, self._order)
        return self._carry(ordered, entry, self._asked, self._owned)

    def to_askers(self, data: Sharded, layout: Layout) -> Sharded:
        """The reverse of `to_owners`, into `layout`."""
        entry = layout.shape[self._point_axes :]

        def unsort(slot: Slot, block: Array, order: Array) -> Array:
            result = slot.empty(data.dtype)
            result.reshape(len(order), *entry)[order] = block
            return result

        arrived = self._carry(data, entry, self._owned, self._asked)
        return compute(self.mesh, layout, data.dtype, unsort, arrived, self._order)

    def _rank_of(self, shard: int) -> int:
        return self.mesh.placement.holder(self.layout, shard)

    def _tell_owners(self, asked: list[list[tuple[int, int]]]) -> list[list[_Run]]:
        here = slots(self.mesh, self.layout)
        letters: list[list[tuple[int, int, int]]] = [[] for _ in range(self.mesh.num_ranks)]
        for slot, counts in zip(here, asked):
            for owner, count in counts:
                letters[self._rank_of(owner)].append((owner, slot.index, count))
        owned: dict[int, list[tuple[int, int]]] = {slot.index: [] for slot in here}
        for letter in self.mesh.transport.deal(letters):
            for owner, asker, count in letter:
                owned[owner].append((asker, count))
        return [_runs(counts) for counts in owned.values()]

    def _carry(
        self, data: Sharded, entry: tuple[int, ...], out: list[list[_Run]], into: list[list[_Run]]
    ) -> Sharded:
        here = slots(self.mesh, self.layout)
        lengths = {slot.index: runs[-1].rows.stop if runs else 0 for slot, runs in zip(here, into)}

        def allocate(slot: Slot) -> Array:
            return slot.device.empty((lengths[slot.index], *entry), data.dtype)

        result = compute(self.mesh, self.layout, data.dtype, allocate)
        leaving = {
            (run.other, slot.index): block[run.rows]
            for slot, block, runs in zip(here, data.blocks, out)
            for run in runs
        }
        sends: dict[int, list[Array]] = {}
        receives: dict[int, list[Array]] = {}
        for slot, block, runs in zip(here, result.blocks, into):
            for run in runs:
                if (slot.index, run.other) in leaving:
                    slot.device.copy(block[run.rows], leaving.pop((slot.index, run.other)))
                else:
                    receives.setdefault(self._rank_of(run.other), []).append(block[run.rows])
        for to_shard, from_shard in sorted(leaving):
            sends.setdefault(self._rank_of(to_shard), []).append(leaving[to_shard, from_shard])
        self.mesh.transport.check(_ROUTE)
        self.mesh.transport.transfer(sends, receives)
        return result


def _sort_by_owner(
    slot: Slot, coordinates: Array, column: int, spans: Spans
) -> tuple[Array, list[tuple[int, int]]]:
    """The order that groups a block's points by owner, and each owner with its count."""
    xp = slot.xp
    rows = coordinates[..., column].reshape(-1)
    owners = xp.searchsorted(slot.device.put(spans.bounds[1]), rows, side="right")
    # Shard numbers fit 16 bits, for which NumPy's stable sort takes linear time.
    order = xp.argsort(owners.astype(np.uint16), kind="stable")
    counts = HOST.put(xp.bincount(owners)) if rows.size else np.zeros(0, int)
    return order, [(int(owner), int(counts[owner])) for owner in np.flatnonzero(counts)]


def _runs(counts: list[tuple[int, int]]) -> list[_Run]:
    runs, start = [], 0
    for other, count in counts:
        runs.append(_Run(other, slice(start, start + count)))
        start += count
    return runs
