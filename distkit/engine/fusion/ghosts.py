"""Ghost rows: copies of the neighbours' edge rows, which an array keeps for all who read them.

Ranks finish pending work independently, so which rows a shard has must follow from the calls
alone. Two spans of each array say so, whether or not it is finished:

- `held`: the rows that a shard has or can compute. Those beyond its own are in `ghosts`, or else
  the array is pending. They grow when a shifted operand needs more, and may go round the ends.
- `reach`: those that a map of the array inherits. So a stencil's result can be assigned to rows
  that lie a little differently, with no second message.

A write makes a new array, which has neither.
"""

import functools
from typing import NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, split_layout, with_length
from distkit.core.layout.placement import Placement
from distkit.core.layout.plans import Box, Index, Move, Piece, Plan, full_box, schedule
from distkit.core.layout.spans import Spans, spans_between
from distkit.core.transports.tally import tally
from distkit.engine.fusion.expressions import Expression
from distkit.engine.fusion.tracing import own_box
from distkit.engine.storage.sharded import Sharded, Slot, for_blocks, slots

# Up to this many rows are fetched from both sides at once, since a stencil will want both.
NARROW = 8


def covers(held: Spans, needed: Spans) -> bool:
    (starts, stops), (first, last) = held.bounds, needed.bounds
    return bool(((last <= first) | ((starts <= first) & (last <= stops))).all())


def depth(own: Spans, needed: Spans) -> int | None:
    """How far `needed` goes beyond `own`; None if a shard needs rows far from its own."""
    (starts, stops), (first, last) = (spans.bounds[:, _filled(needed)] for spans in (own, needed))
    if ((stops <= starts) | (first > stops) | (last < starts)).any():
        return None
    return int(max((starts - first).max(initial=0), (last - stops).max(initial=0)))


def is_narrow(own: Spans, rows: int) -> bool:
    lengths = (own.bounds[1] - own.bounds[0])[_filled(own)]
    return rows <= NARROW and bool((4 * rows <= lengths).all())


def _filled(spans: Spans) -> np.ndarray:
    return spans.bounds[1] > spans.bounds[0]


def widened(own: Spans, held: Spans, rows: int, length: int | None) -> Spans:
    """`held`, and `rows` more on both sides of `own`: up to the ends of `length`, or round them."""
    by = _filled(own) * rows
    starts, stops = own.bounds[0] - by, own.bounds[1] + by
    if length is not None:
        starts, stops = np.maximum(starts, 0), np.minimum(stops, length)
    return spans_between(np.minimum(starts, held.bounds[0]), np.maximum(stops, held.bounds[1]))


def joined(own: Spans, needed: Spans) -> Spans:
    """Both, where a shard needs any. A plan finds its moves only in spans that never fall."""
    first, last = np.where(_filled(needed), needed.bounds, own.bounds)
    starts = np.minimum.accumulate(np.minimum(own.bounds[0], first)[::-1])[::-1]
    stops = np.maximum.accumulate(np.maximum(own.bounds[1], last))
    return spans_between(*np.where(_filled(own), [starts, stops], own.bounds))


@functools.lru_cache(maxsize=1024)
def common_reach(layout: Layout, *reaches: Spans) -> Spans | None:
    """The rows that a map in `layout` can compute from operands that have `reaches`."""
    own, bounds = layout.spans, np.array([spans.bounds for spans in reaches])
    common = bounds[:, 0].max(0), bounds[:, 1].min(0)
    found = spans_between(*np.where(_filled(own), common, own.bounds))
    return None if found is own else found


class _Fetch(NamedTuple):
    """One rank's part in filling the ghost arrays. Positions are those of local blocks."""

    plan: Plan
    shapes: list[tuple[int, ...]]
    sends: list[tuple[int, int, Box, Index]]  # a rank, a position, its rows in the whole and in it
    receives: list[tuple[int, int, Index]]  # a rank, a position, and the place in its ghosts
    copies: list[tuple[int, Box, Index, int, Index]]  # a send's last three, then a receive's two
    digest: int | None  # None if no rank sends anything


def _plan(layout: Layout, held: Spans) -> Plan:
    """To an array that is longer at both ends, whose shards have the rows `held`."""
    axis, box = layout.split or 0, full_box(layout.shape)
    length, first, last = layout.shape[axis], min(min(held.starts), 0), max(held.stops)
    pieces = []
    for turn in (-length, 0, length):
        rows = range(max(first, turn), min(last, turn + length))
        taken, given = (range(rows.start - by, rows.stop - by) for by in (turn, first))
        pieces.append(Piece(0, with_length(box, axis, taken), with_length(box, axis, given)))
    shape = with_length(layout.shape, axis, last - first)
    return Plan(
        (layout,), split_layout(shape, axis, spans_between(*held.bounds - first)), (*pieces,)
    )


@functools.lru_cache(maxsize=256)
def _fetch(layout: Layout, held: Spans, placement: Placement) -> _Fetch:
    plan, axis, own = _plan(layout, held), layout.split or 0, layout.spans
    work, shards = schedule(plan, placement), placement.local_blocks(layout)

    def source(move: Move) -> tuple[int, Box, Index]:
        box = own_box(layout, move.from_block)
        rows = with_length(box, axis, box[axis][move.taken[axis]])
        return move.from_block - shards.start, rows, move.taken

    def place(move: Move) -> tuple[int, Index]:
        shard, rows = move.to_block, move.given[axis]
        by = own.count(shard) * (rows.start >= own.stops[shard] - held.starts[shard])
        index = with_length(move.given, axis, slice(rows.start - by, rows.stop - by))
        return shard - shards.start, index

    arriving = [move for moves in work.incoming for move in moves]
    arriving = [move for move in arriving if move.piece != 1 or move.from_block != move.to_block]
    return _Fetch(
        plan,
        [with_length(layout.shape, axis, held.count(i) - own.count(i)) for i in shards],
        [(move.peer, *source(move)) for move in work.outgoing],
        [(move.peer, *place(move)) for move in arriving if move.peer != placement.rank],
        [(*source(move), *place(move)) for move in arriving if move.peer == placement.rank],
        work.digest if work.communicates else None,
    )


def fetch(data: Sharded, held: Spans) -> None:
    """Collective: give each shard the rows `held`. Of a pending array only they are computed."""
    mesh, dtype = data.mesh, data.dtype
    job, here = _fetch(data.layout, held, mesh.placement), slots(mesh, data.layout)
    is_pending = data.stored is None and (data.steps or data.is_streamed)
    expression = Expression(data) if is_pending else None
    ghosts = []
    sends: dict[int, list[Array]] = {}
    receives: dict[int, list[Array]] = {}
    try:
        for slot, shape in zip(here, job.shapes):
            ghosts.append(slot.device.empty(shape, dtype))
        for peer, at, box, index in job.sends:
            sends.setdefault(peer, []).append(_rows(data, expression, here[at], box, index))
        for peer, at, index in job.receives:
            receives.setdefault(peer, []).append(ghosts[at][index])
        for at, box, index, to, place in job.copies:
            here[to].device.copy(ghosts[to][place], _rows(data, expression, here[at], box, index))
    except Exception as error:
        mesh.transport.fail(error)
        raise
    if job.digest is not None:
        tally.moved = job.plan
        mesh.transport.swap(job.digest, sends, receives)
    data.held, data.ghosts = held, ghosts


def _rows(
    data: Sharded, expression: Expression | None, slot: Slot, box: Box, index: Index
) -> Array:
    if expression is None:
        return data.blocks[slot.position][index]
    return slot.device.call(lambda: expression.recipe(slot, box).array())


def margins(expression: Expression) -> list[Array]:
    """The ghost arrays of a map or a move that is being finished, from those of its operands."""
    return for_blocks(expression.root.mesh, expression.root.layout, _margins, (expression,))


def _margins(slot: Slot, expression: Expression) -> Array:
    data = expression.root
    shape, sides = _sides(data.layout, data.held, slot.index)
    ghosts = slot.device.empty(shape, data.dtype)
    for box, place in sides:
        expression.recipe(slot, box).fill(ghosts[place])
    return ghosts


@functools.lru_cache(maxsize=1024)
def _sides(layout: Layout, held: Spans, shard: int) -> tuple[Shape, list[tuple[Box, Index]]]:
    """The shape of a ghost array, and each of its two parts: in the whole, and in that array."""
    axis, box = layout.split or 0, own_box(layout, shard)
    before = range(held.starts[shard], box[axis].start)
    after = range(box[axis].stop, held.stops[shard])
    sides = [
        (with_length(box, axis, rows), (slice(None),) * axis + (place,))
        for rows, place in ((before, slice(len(before))), (after, slice(len(before), None)))
        if rows
    ]
    return with_length(layout.shape, axis, len(before) + len(after)), sides
