"""`exchange`: the one way in which data changes layout."""

import functools
import math
import operator
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.placement import Placement
from distkit.core.layout.plans import Index, Move, Plan, Schedule, copy_plan, schedule
from distkit.core.transports.tally import tally
from distkit.engine.storage.sharded import PARALLEL_SIZE, Sharded, Slot, slots
from distkit.engine.storage.summing import unify_nans


def exchange(plan: Plan, sources: Sequence[Sharded]) -> Sharded:
    """Carry out `plan`. Elements of the target that no piece gives are zero.

    A block of the result is a view only if it comes whole from the block of the same number, or
    from a replicated one; all others are new and C-ordered. That rule ignores the mesh, so
    strides, and the rounding that follows them, are the same wherever the shards lie.
    """
    first = sources[0]
    mesh = first.mesh
    if plan.stays and (views := local_views(plan, mesh.placement)):
        blocks = list(map(operator.getitem, first.blocks, views))
        return Sharded(mesh, plan.target, first.dtype, blocks)
    work = schedule(plan, mesh.placement)
    try:
        job = _Job(plan, work, sources)
        if not work.communicates:
            job.copy_local()
    except Exception as error:
        if not all(layout.is_replicated for layout in (plan.target, *plan.sources)):
            mesh.transport.fail(error)
        raise
    if work.communicates:
        mesh.transport.check(work.digest)
        tally.moved = plan
        job.communicate()
    if plan.adds:
        job.add_up()
    return Sharded(mesh, plan.target, job.dtype, job.blocks)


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

    def _taken(self, move: Move, slot: Slot | None = None) -> Array:
        source = self.sources[move.source]
        if slot and source.layout.is_replicated and not source.is_lent:
            if source.in_parts:
                return slot.device.call(lambda: source.part(slot).part(move.taken[:-1]))
            return source.whole_on(slot.device)[move.taken]
        first = slots(self.mesh, source.layout)[0].index
        return source.blocks[move.from_block - first][move.taken]

    def _is_view(self, moves: list[Move], has_gaps: bool) -> bool:
        if len(moves) != 1 or has_gaps or self.sources[moves[0].source].is_lent:
            return False
        source, target = self.plan.sources[moves[0].source], self.plan.target
        same_block = moves[0].from_block == moves[0].to_block
        same_device = same_block and source.num_shards == target.num_shards > 0
        return source.is_replicated or same_device

    def _prepare(self, slot: Slot, moves: list[Move], has_gaps: bool) -> Array:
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
        self.parts.append((slot, block, parts))
        return block

    def copy_local(self) -> None:
        if self.plan.adds or not self.parts:
            return
        copies, devices = [], self.mesh.devices
        for slot, block, parts in self.parts:
            for move, part in parts:
                copies.append((slot.device, block[move.given], part))
        if not self.plan.target.num_shards and devices[0].kind == "cpu":
            # One block would keep one thread busy, but any thread can write to it.
            count = len(copies)
            copies = [(devices[i * len(devices) // count], *c[1:]) for i, c in enumerate(copies)]
        devices[0].copy_all(copies, self.plan.target.size >= PARALLEL_SIZE)

    def add_up(self) -> None:
        if self.parts:
            tasks = [(part[0].device, part) for part in self.parts]
            self.mesh.devices[0].run(_add_parts, tasks, self.plan.target.size >= PARALLEL_SIZE)

    def communicate(self) -> None:
        if self.plan.target.is_replicated and (counts := self._all_gather_counts()):
            self.copy_local()
            self.mesh.transport.all_gather(self.blocks[0].reshape(-1), counts)
            return
        sends: dict[int, list[Array]] = {}
        for move in self.work.outgoing:
            sends.setdefault(move.peer, []).append(self._taken(move))
        self.mesh.transport.transfer(sends, self.receives, self.copy_local)

    def _all_gather_counts(self) -> list[int] | None:
        """Each rank's elements, if the plan is MPI's all-gather: runs of one flat array."""
        source, target = self.plan.sources[0], self.plan.target
        if source.split is None or source.spans.overlap:
            return None
        if math.prod(source.shape[: source.split]) != 1 or self.plan != copy_plan(source, target):
            return None
        place, offsets = self.mesh.placement, source.spans.starts
        firsts = (place.shards_of(r, source.num_shards).start for r in range(place.num_ranks))
        length, row = source.shape[source.split], math.prod(source.shape[source.split + 1 :])
        edges = [*(offsets[first] if first < len(offsets) else length for first in firsts), length]
        return [(stop - start) * row for start, stop in pairwise(edges)]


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
