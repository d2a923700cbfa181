"""Other shard boundaries for an operand, with only the rows that change shards copied."""

import functools
from typing import NamedTuple

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.placement import Placement
from distkit.core.layout.plans import Move, Plan, copy_plan, schedule
from distkit.core.transports.tally import tally
from distkit.engine.fusion import bounds
from distkit.engine.fusion.chains import keep
from distkit.engine.fusion.pending import Pending, Segment, Segmented, is_pending
from distkit.engine.fusion.recipes import traced
from distkit.engine.storage.exchange import exchange
from distkit.engine.storage.sharded import Sharded, Slot, slots

# Each segment costs a call, and so much of a block may as well be one array.
_MAX_SEGMENTS = 5


class Shifted(Segmented):
    __slots__ = ()

    def finish(self) -> None:
        """The blocks are those that `exchange` gives, views included."""
        for source in self.operands:
            if any(map(_stays_whole, self.segments)):
                source.finish()
            bounds.count_run(self, is_kept=True)
            keep(self, self._block)

    def _block(self, slot: Slot) -> Array:
        recipe = traced(slot, self)
        if _stays_whole(self.segments[slot.position]):
            return recipe.array()
        return recipe.fill(slot.empty(self.dtype))


def _stays_whole(segments: list[Segment]) -> bool:
    return len(segments) == 1 and segments[0][2] is None


class _Rows(NamedTuple):
    """A move as rows of the whole array."""

    rows: range
    move: Move


def can_shift(source: Layout, target: Layout) -> bool:
    if source is target or source.split is None or source.split != target.split:
        return False
    same_count = source.num_shards == target.num_shards
    return same_count and not source.spans.overlap and not target.spans.overlap


@functools.lru_cache(maxsize=256)
def _moves(plan: Plan, placement: Placement) -> tuple[list[list[_Rows]], list[_Rows]]:
    """Those into each local block, and those to other ranks."""
    work, axis, starts = schedule(plan, placement), plan.target.split, plan.target.spans.starts
    assert axis is not None

    def rows(move: Move) -> _Rows:
        given, start = move.given[axis], starts[move.to_block]
        return _Rows(range(start + given.start, start + given.stop), move)

    return [list(map(rows, moves)) for moves in work.incoming], list(map(rows, work.outgoing))


def shifted(data: Sharded, layout: Layout) -> Sharded:
    """`data` in a `layout` to which it `can_shift`. The rows that change shards travel now.

    The messages are those of `exchange`, so each rank may choose between the two.
    """
    mesh, plan = data.mesh, copy_plan(data.layout, layout)
    incoming, outgoing = _moves(plan, mesh.placement)
    bounds.make_room(mesh, [data])
    if isinstance(data, Pending) and data.operands:
        held, steps = data.held, data.steps
    else:
        found = bounds.survey(data)
        if found.is_reversed or found.is_borrowed:
            return exchange(plan, [data])
        held, steps = found.held, 0
    if any(len(moves) > _MAX_SEGMENTS for moves in incoming):
        return exchange(plan, [data])
    result = Shifted(mesh, layout, data.dtype, [data], held)
    result.steps += steps
    sends: dict[int, list[Array]] = {}
    receives: dict[int, list[Array]] = {}
    try:
        result.segments = [
            [_segment(data, slot, each, receives) for each in moves]
            for slot, moves in zip(slots(mesh, layout), incoming)
        ]
        for each in outgoing:
            sends.setdefault(each.move.peer, []).append(_values(data, each))
    except Exception as error:
        mesh.transport.fail(error)
        raise
    work = schedule(plan, mesh.placement)
    if work.communicates:
        mesh.transport.check(work.digest)
        tally.moved = plan
        mesh.transport.transfer(sends, receives)
    bounds.enter(result)
    return result


def _segment(data: Sharded, slot: Slot, each: _Rows, receives: dict[int, list[Array]]) -> Segment:
    rows, move = each
    if move.from_block == move.to_block:
        return rows.start, rows.stop, None
    landing = slot.device.empty(move.shape, data.dtype)
    if move.peer == data.mesh.rank:
        slot.device.copy(landing, _values(data, each))
    else:
        receives.setdefault(move.peer, []).append(landing)
    return rows.start, rows.stop, landing


def _values(data: Sharded, each: _Rows) -> Array:
    """The rows that a move takes. Of a chain, only they are computed."""
    own = slots(data.mesh, data.layout)
    slot = own[each.move.from_block - own[0].index]
    if is_pending(data):
        return slot.device.call(lambda: traced(slot, data, each.rows).array())
    return data.blocks[slot.position][each.move.taken]
