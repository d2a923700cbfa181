"""Movement that depends on values: each point goes to the shard that owns it, and back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.layout.layouts import Layout
from distkit.core.layout.spans import Spans
from distkit.core.mesh import Mesh
from distkit.engine.kernels import picking
from distkit.engine.storage.letters import Parts, swap, told
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block, ragged, slots

_ROUTE = 3  # the signature of a routed exchange
# A leg costs a few messages, which fewer bytes than this are not worth.
LEG_BYTES = 1 << 18
# Fewer points than this, from one shard to another, are not worth a search for repeats.
FEW_POINTS = 64

Counts = list[tuple[int, int]]  # other shards, in order, each with a number of points
Needed = Callable[[Any, Array], Array]
# For each local shard, its points by owner; None if that is all of them, in their own order.
Orders = list[Array | None]


class _Run(NamedTuple):
    """Consecutive points of a block that go to, or come from, the shard `other`."""

    other: int
    rows: slice


class Route:
    """Connects the shards that ask for points with the shards, of `spans`, that own them.

    `coordinates` has a point in each row of its last axis; `column` of it is the row of the split
    axis. An owner sees its points in order of the asking shard, and in C order within one.

    The points travel in `legs`. There is one, unless `point_bytes` is given and one shard owns so
    many of the points that their values would crowd its memory. A shard that would crowd an
    owner sends only the points that `needed(xp, its coordinates)` marks, if that is given.
    """

    def __init__(
        self,
        coordinates: Sharded,
        column: int,
        spans: Spans,
        point_bytes: int | None = None,
        needed: Needed | None = None,
    ) -> None:
        self.mesh = mesh = coordinates.mesh
        self.layout = ragged(len(spans))
        self.point_axes = coordinates.layout.ndim - 1
        found = per_block(mesh, self.layout, _sort_by_owner, coordinates, column, spans, needed)
        order = [order for order, _ in found]
        asked = [counts for _, counts in found]
        owned = told(mesh, self.layout, asked)
        self.legs = [Leg(mesh, self.layout, order, self.point_axes, asked, owned)]
        points = math.prod(coordinates.layout.shape[:-1])
        if point_bytes and len(spans) > 2 and points * point_bytes > 2 * LEG_BYTES:
            share = max(points // len(spans), 2 * LEG_BYTES // point_bytes, 2)
            busiest = max(mesh.transport.share(max(map(_length, owned), default=0)))
            if busiest > 2 * share:
                self.legs = self._cut(order, asked, owned, busiest, share // 2)

    def _cut(
        self, order: Orders, asked: list[Counts], owned: list[Counts], busiest: int, size: int
    ) -> list["Leg"]:
        """Legs that each take the next `size` points of every owner's list."""
        at_owner = [[(run.other, run.rows.start) for run in _runs(counts)] for counts in owned]
        at_asker = told(self.mesh, self.layout, at_owner)
        legs = []
        for start in range(0, busiest, size):
            out = [_within(*pair, start, start + size) for pair in zip(asked, at_asker)]
            into = [_within(*pair, start, start + size) for pair in zip(owned, at_owner)]
            picked = per_block(self.mesh, self.layout, _picked, order, out)
            counts = (list(map(_counts, runs)) for runs in (out, into))
            legs.append(Leg(self.mesh, self.layout, picked, self.point_axes, *counts))
        return legs


class Leg:
    """Some of a route's points: those that `order` lists for each asking shard, by owner."""

    def __init__(
        self,
        mesh: Mesh,
        layout: Layout,
        order: Orders,
        point_axes: int,
        asked: list[Counts],
        owned: list[Counts],
    ) -> None:
        self.mesh, self.layout = mesh, layout
        self._order, self._point_axes = order, point_axes
        self._asked, self._owned = list(map(_runs, asked)), list(map(_runs, owned))

    def to_owners(self, data: Sharded) -> Sharded:
        """From an entry per point, laid out like the coordinates, to each owner's list of them."""

        def sort(slot: Slot, block: Array) -> Array:
            listed, order = self._listed(block), self._order[slot.position]
            if order is None:
                return slot.xp.ascontiguousarray(listed)
            if picking.has_rows(listed, 1):
                return picking.rows_at(listed, order[:, None])
            return listed[order]

        ordered = compute(self.mesh, self.layout, data.dtype, sort, data)
        return _carry(ordered, data.layout.shape[self._point_axes :], self._asked, self._owned)

    def to_askers(self, data: Sharded, result: Sharded) -> None:
        """The reverse of `to_owners`, into the C-ordered blocks of `result`."""

        def unsort(slot: Slot, block: Array, values: Array) -> None:
            listed, order = self._listed(block), self._order[slot.position]
            if order is not None and picking.has_rows(listed, 1):
                picking.put_rows(listed, order[:, None], values)
            elif order is not None:
                listed[order] = values

        entry = result.layout.shape[self._point_axes :]
        pairs = zip(result.blocks, self._order)
        direct = [self._listed(block) if order is None else None for block, order in pairs]
        arrived = _carry(data, entry, self._owned, self._asked, direct)
        per_block(self.mesh, result.layout, unsort, result, arrived)

    def _listed(self, block: Array) -> Array:
        axes = self._point_axes
        return block.reshape(math.prod(block.shape[:axes]), *block.shape[axes:])


def known_leg(
    mesh: Mesh, points: np.ndarray, grid: Layout, column: int, spans: Spans
) -> tuple[Leg, Sharded]:
    """A route's one leg, and its points as their owners see them, found without a message.

    Every rank has all the `points`, one to a row. The askers hold them as `grid`, split on axis 0.
    """
    layout = ragged(len(spans))
    owners = np.searchsorted(spans.bounds[1], points[:, column], side="right")
    counts = np.multiply(grid.spans.counts, math.prod(grid.shape[1:]))
    askers = np.repeat(np.arange(len(spans)), counts)

    def by_owner(slot: Slot) -> Array:
        return slot.device.put(np.argsort(owners[askers == slot.index], kind="stable"))

    def own(slot: Slot) -> Array:
        return slot.device.put(points[owners == slot.index])

    here = slots(mesh, layout)
    asked = [nonzero_counts(np.bincount(owners[askers == slot.index])) for slot in here]
    owned = [nonzero_counts(np.bincount(askers[owners == slot.index])) for slot in here]
    leg = Leg(mesh, layout, per_block(mesh, layout, by_owner), grid.ndim, asked, owned)
    return leg, compute(mesh, layout, points.dtype, own)


def carry_runs(data: Sharded, out: list[Counts], into: list[Counts]) -> Sharded:
    """Each local vector sends consecutive runs to the shards `out`, and joins those from `into`."""
    return _carry(data, (), list(map(_runs, out)), list(map(_runs, into)))


def _carry(
    data: Sharded,
    entry: tuple[int, ...],
    out: list[list[_Run]],
    into: list[list[_Run]],
    given: list[Array | None] | None = None,
) -> Sharded:
    """`given` may have, for a local shard, the memory in which its runs are to arrive."""
    mesh, layout = data.mesh, ragged(data.layout.num_shards)
    lengths = [runs[-1].rows.stop if runs else 0 for runs in into]

    def allocate(slot: Slot) -> Array:
        if given and (memory := given[slot.position]) is not None:
            return memory
        return slot.device.empty((lengths[slot.position], *entry), data.dtype)

    result = compute(mesh, layout, data.dtype, allocate)

    def parts(blocks: list[Array], runs: list[list[_Run]]) -> list[Parts]:
        return [{run.other: block[run.rows] for run in own} for block, own in zip(blocks, runs)]

    swap(mesh, layout, parts(data.blocks, out), parts(result.blocks, into), _ROUTE)
    return result


def _sort_by_owner(
    slot: Slot, coordinates: Array, column: int, spans: Spans, needed: Needed | None
) -> tuple[Array | None, Counts]:
    """The order that groups a block's points by owner, and each owner with its count."""
    rows = coordinates[..., column].reshape(-1)
    order, counts = _grouped(slot, rows, spans)
    if needed and counts.max() > max(1.5 * rows.size / len(spans), FEW_POINTS):
        (kept,) = slot.xp.nonzero(needed(slot.xp, coordinates).reshape(-1))
        if len(kept) < len(rows):
            order, counts = _grouped(slot, rows[kept], spans)
            order = kept if order is None else kept[order]
    return order, nonzero_counts(counts)


def _grouped(slot: Slot, rows: Array, spans: Spans) -> tuple[Array | None, np.ndarray]:
    xp, stops = slot.xp, spans.bounds[1]
    if xp is np:
        return picking.grouped(rows, stops)
    if not rows.size:
        return None, np.zeros(len(spans), int)
    owners = xp.searchsorted(slot.device.put(stops), rows, side="right")
    # Shard numbers fit 16 bits, which a radix sort is soon done with.
    return xp.argsort(owners.astype(np.uint16), kind="stable"), HOST.put(xp.bincount(owners))


def nonzero_counts(counts: np.ndarray) -> Counts:
    return [(int(other), int(counts[other])) for other in np.flatnonzero(counts)]


def _runs(counts: Counts) -> list[_Run]:
    runs, start = [], 0
    for other, count in counts:
        runs.append(_Run(other, slice(start, start + count)))
        start += count
    return runs


def _counts(runs: list[_Run]) -> Counts:
    return [(run.other, run.rows.stop - run.rows.start) for run in runs]


def _length(counts: Counts) -> int:
    return sum(count for _, count in counts)


def _within(counts: Counts, places: Counts, start: int, stop: int) -> list[_Run]:
    """The parts of runs that lie from `start` to `stop` in lists where they begin at `places`."""
    found = []
    for (other, rows), (_, place) in zip(_runs(counts), places):
        kept = range(rows.start, rows.stop)[max(start - place, 0) : max(stop - place, 0)]
        if kept:
            found.append(_Run(other, slice(kept.start, kept.stop)))
    return found


def _picked(slot: Slot, orders: Orders, runs: list[list[_Run]]) -> Array:
    xp, order = slot.xp, orders[slot.position]
    spans = [slice(0, 0), *(run.rows for run in runs[slot.position])]
    return xp.concatenate(
        [xp.arange(s.start, s.stop) if order is None else order[s] for s in spans]
    )
