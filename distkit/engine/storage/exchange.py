"""`exchange`: the one way in which data changes layout."""

import functools
import math
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.placement import Placement
from distkit.core.layout.plans import (
    Index,
    Move,
    Plan,
    Schedule,
    Tile,
    as_slice,
    copy_plan,
    full_box,
    schedule,
)
from distkit.core.transports.tally import tally
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.patchwork import Patch, patchwork
from distkit.engine.storage.sharded import PARALLEL_SIZE, Sharded, Slot, slots
from distkit.engine.storage.streams import Part
from distkit.engine.storage.summing import unify_nans


def exchange(plan: Plan, sources: Sequence[Sharded]) -> Sharded:
    """Carry out `plan`. Elements of the target that no piece gives are zero.

    A block of the result is a view only if it comes whole from the block of the same number, or
    from a replicated one; all others are new and C-ordered. That rule ignores the mesh, so
    strides, and the rounding that follows them, are the same wherever the shards lie.
    """
    first = sources[0]
    mesh = first.mesh
    kind = _job_for_streams(plan, sources) if mesh.has_streams else _Job
    if kind is _Job and plan.stays and (views := local_views(plan, mesh.placement)):
        blocks = list(map(operator.getitem, first.blocks, views))
        return Sharded(mesh, plan.target, first.dtype, blocks)
    work, counts = _prepared(plan, mesh.placement)
    try:
        job = kind(plan, work, sources)
        sends = {} if counts else job.sends()
        if counts or not work.communicates:
            job.copy_local()
    except Exception as error:
        if not all(layout.is_replicated for layout in (plan.target, *plan.sources)):
            mesh.transport.fail(error)
        raise
    if work.communicates:
        tally.moved = plan
        if counts:
            mesh.transport.all_gather(work.digest, job.blocks[0].reshape(-1), counts)
        else:
            mesh.transport.swap(work.digest, sends, job.receives, job.copy_local)
    if plan.adds:
        job.add_up()
    return job.result()


@functools.lru_cache(maxsize=256)
def local_views(plan: Plan, placement: Placement) -> list[Index] | None:
    """If each local shard of the target is part of the source's, as for a slice: which part."""
    work = schedule(plan, placement)
    source, *others = plan.sources
    if others or source.split is None or source.num_shards != plan.target.num_shards:
        return None
    for moves, has_gaps in zip(work.incoming, work.has_gaps):
        if len(moves) != 1 or has_gaps or moves[0].from_block != moves[0].to_block:
            return None
    return [move.taken for (move,) in work.incoming]


def relaid(data: Sharded, layout: Layout) -> Sharded:
    """`data` in another layout of the same shape."""
    return data if data.layout is layout else exchange(copy_plan(data.layout, layout), [data])


class _Job:
    """One run of a plan on this rank. All memory is allocated before ranks meet."""

    def __init__(self, plan: Plan, work: Schedule, sources: Sequence[Sharded]) -> None:
        self.plan, self.work, self.sources = plan, work, sources
        self.mesh = sources[0].mesh
        self.dtype: np.dtype = sources[0].dtype
        self.slots = slots(self.mesh, plan.target)
        self.receives: dict[int, list[Array]] = {}
        self.parts: list[tuple[Slot, Array, list[tuple[Move, Array]]]] = []
        self.blocks = list(map(self._prepare, self.slots, work.incoming, work.has_gaps))

    def result(self) -> Sharded:
        return Sharded(self.mesh, self.plan.target, self.dtype, self.blocks)

    def _taken(self, move: Move, slot: Slot | None = None) -> Array:
        source = self.sources[move.source]
        if slot and source.layout.is_replicated and not source.is_lent:
            if source.in_parts:
                return slot.device.call(lambda: source.part(slot).part(move.taken[:-1]))
            return source.whole_on(slot.device)[move.taken]
        return source.blocks[move.from_block - slots(self.mesh, source.layout)[0].index][move.taken]

    def _is_view(self, moves: list[Move], has_gaps: bool) -> bool:
        if len(moves) != 1 or has_gaps or self.sources[moves[0].source].is_lent:
            return False
        source, target = self.plan.sources[moves[0].source], self.plan.target
        same_block = moves[0].from_block == moves[0].to_block
        same_device = same_block and source.num_shards == target.num_shards > 0
        return source.is_replicated or same_device

    def _prepare(self, slot: Slot, moves: list[Move], has_gaps: bool) -> Any:
        if self._is_view(moves, has_gaps):
            return self._taken(moves[0], slot)
        adds = self.plan.adds
        is_covered = any(move.shape == slot.shape for move in moves) if adds else not has_gaps
        block = slot.empty(self.dtype) if is_covered else slot.zeros(self.dtype)
        parts = []
        for move in moves:
            if move.peer == self.mesh.rank:
                parts.append((move, self._taken(move, slot)))
                continue
            landing = slot.device.empty(move.shape, self.dtype) if adds else block[move.given]
            self.receives.setdefault(move.peer, []).append(landing)
            if adds:
                parts.append((move, landing))
        if parts:
            self.parts.append((slot, block, parts))
        return block

    def copy_local(self) -> None:
        if self.plan.adds or not self.parts:
            return
        copies, devices = [], self.mesh.devices
        for slot, block, parts in self.parts:
            for move, part in parts:
                copies.append((slot.device, block[move.given], part))
        if len(devices) > 1 and not self.plan.target.num_shards and self.mesh.is_on_cpus:
            # One block would keep one thread busy, but any thread can write to it.
            count = len(copies)
            copies = [(devices[i * len(devices) // count], *c[1:]) for i, c in enumerate(copies)]
        devices[0].copy_all(copies, self.plan.target.size >= PARALLEL_SIZE)

    def add_up(self) -> None:
        if self.parts:
            tasks = [(part[0].device, part) for part in self.parts]
            self.mesh.devices[0].run(_add_parts, tasks, self.plan.target.size >= PARALLEL_SIZE)

    def sends(self) -> dict[int, list[Array]]:
        found: dict[int, list[Array]] = {}
        for move in self.work.outgoing:
            found.setdefault(move.peer, []).append(self._taken(move))
        return found


@functools.lru_cache(maxsize=256)
def _prepared(plan: Plan, placement: Placement) -> tuple[Schedule, list[int] | None]:
    work = schedule(plan, placement)
    return work, _all_gather_counts(plan, placement) if work.communicates else None


def _all_gather_counts(plan: Plan, place: Placement) -> list[int] | None:
    """Each rank's elements, if the plan is MPI's all-gather: runs of one flat array."""
    source, target = plan.sources[0], plan.target
    if not target.is_replicated or source.split is None or source.spans.overlap:
        return None
    if math.prod(source.shape[: source.split]) != 1 or plan != copy_plan(source, target):
        return None
    offsets = source.spans.starts
    firsts = (place.shards_of(r, source.num_shards).start for r in range(place.num_ranks))
    length, row = source.shape[source.split], math.prod(source.shape[source.split + 1 :])
    edges = [*(offsets[first] if first < len(offsets) else length for first in firsts), length]
    return [(stop - start) * row for start, stop in pairwise(edges)]


def _is_lookup(source: Sharded) -> bool:
    return source.in_parts and source.rule.is_kept and source.layout.is_replicated


def _job_for_streams(plan: Plan, sources: Sequence[Sharded]) -> type[_Job]:
    """All three send the same messages."""
    is_streamed = any(source.is_streamed for source in sources)
    if is_streamed and plan.stays and sources[0].rule.overlaps:
        return _Job  # a slice of windows is a view of them, and a copy would expand them
    if plan.target.split is None or plan.adds:
        return _ReadingJob if is_streamed else _Job
    return _StreamingJob if is_streamed or any(map(_is_lookup, sources)) else _Job


class _ReadingJob(_Job):
    """Of a streamed source, only what the plan takes is read."""

    def _part(self, move: Move) -> Part:
        source = self.sources[move.source]
        return Part(source, move.from_block - slots(self.mesh, source.layout)[0].index)[move.taken]

    def _taken(self, move: Move, slot: Slot | None = None) -> Array:
        if not self.sources[move.source].is_streamed:
            return super()._taken(move, slot)
        return self._part(move).read()


class _StreamingJob(_ReadingJob):
    """What stays on this rank is not even read: the result is a stream."""

    def _prepare(self, slot: Slot, moves: list[Move], has_gaps: bool) -> list[Patch]:
        whole = full_box(slot.shape)
        places = [tuple(rows[at] for rows, at in zip(whole, move.given)) for move in moves]
        return [(place, self._patch(slot, move)) for place, move in zip(places, moves)]

    def _patch(self, slot: Slot, move: Move) -> Any:
        source = self.sources[move.source]
        if move.peer != self.mesh.rank:
            landing = slot.device.empty(move.shape, self.dtype)
            self.receives.setdefault(move.peer, []).append(landing)
            return landing
        if source.is_streamed:
            return self._part(move)
        if not _is_lookup(source):
            return slot.device.clone(self._taken(move, slot), self.dtype)
        formula = slot.device.call(source.part, slot)
        taken = [rows[at] for rows, at in zip(full_box(source.layout.shape), move.taken)]

        def part(tile: Tile) -> Array:
            return formula.part(tuple(as_slice(rows[at], 0) for rows, at in zip(taken, tile)))

        return Formula(move.shape, self.dtype, part)

    def result(self) -> Sharded:
        streams = [source for source in self.sources if source.is_streamed]
        return patchwork(self.mesh, self.plan.target, self.dtype, self.blocks, streams)


def _add_parts(slot: Slot, block: Array, parts: list[tuple[Move, Array]]) -> None:
    """A part that fills the block, as a shard's own does beside its halos, is the one added to."""
    base = next((part for move, part in parts if move.shape == slot.shape), None)
    if base is not None:
        slot.device.copy(block, base)
    # Only some ranks would see an overflow, and it is too late to tell the others.
    with np.errstate(all="ignore"):
        for move, part in parts:
            if part is not base:
                place = block[move.given]
                slot.xp.add(place, slot.device.put(part), out=place)
                unify_nans(slot.device, place)
