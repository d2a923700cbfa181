"""Slices, shifts and rolls of a split array, which read its rows where they lie.

Rows of other shards are ghosts, and travel at the call. Nothing else is copied until it is needed.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distkit.core.layout.layouts import Layout
from distkit.core.layout.plans import Box, Piece, Plan, Tile, as_slice, copy_plan, full_box
from distkit.core.layout.spans import Spans, spans_between, spans_within
from distkit.engine import native
from distkit.engine.fusion import ghosts, sizes
from distkit.engine.fusion.scheduler import Traced, traits_of
from distkit.engine.storage.exchange import exchange, local_views
from distkit.engine.storage.sharded import Sharded
from distkit.engine.storage.streams import finish_unless_streamed


class Move(Traced):
    """The sources' pieces in a plan, which fill its target in rising order."""

    __slots__ = ("layout", "plan")
    step = None

    def __init__(self, plan: Plan) -> None:
        self.plan, self.layout = plan, plan.target


class Slice(Move):
    """One box of a buffer, whose rows stay in their shards. Its blocks are views.

    Its reach follows the buffer's ghosts, whenever those arrive, so its `reach` is this rule.
    """

    __slots__ = ()
    is_kept = True

    def file(self, data: Sharded) -> Callable[[Tile], np.ndarray] | None:
        (source,), box = data.operands, self.plan.pieces[0].taken
        whole = source.rule and source.rule.file(source)
        if not whole or any(rows.step != 1 for rows in box):
            return None
        return lambda tile: whole(tuple(as_slice(rows[at], 0) for rows, at in zip(box, tile)))

    def finish(self, data: Sharded) -> None:
        (source,) = data.operands
        if not source.is_streamed and (views := local_views(self.plan, data.mesh.placement)):
            data.keep(list(map(operator.getitem, source.blocks, views)))
        else:
            data.keep(exchange(self.plan, [source]).blocks)


_move = functools.lru_cache(maxsize=1024)(Move)


@functools.lru_cache(maxsize=1024)
def slice_rule(plan: Plan) -> Slice | None:
    """None if `plan`, which takes one box, is not one that a slice can stand for."""
    is_rising = all(rows.step > 0 for rows in plan.pieces[0].taken)
    return Slice(plan) if plan.stays and is_rising and plan.target.split is not None else None


@functools.lru_cache(maxsize=1024)
def slicer(rule: Slice, reach: Any) -> Callable[[Sharded], Sharded]:
    """What takes the slice of an array with this `reach`. A slice's slice is one of its buffer."""
    if type(reach) is Slice:
        (_, box, given), within = rule.plan.pieces[0], reach.plan.pieces[0].taken
        taken = tuple(a[b.start : b.stop : b.step] for a, b in zip(within, box))
        both: Any = slice_rule(
            Plan(reach.plan.sources, rule.layout, (Piece(0, taken, given),), stays=True)
        )
        rule = both
    return functools.partial(native.slice_of, rule, rule.layout)


native.know(finish_source=finish_unless_streamed)


def source_of(data: Sharded) -> Sharded:
    """The array that holds the ghosts by which `data` is shifted."""
    return data.operands[0] if type(data.reach) is Slice else data


class Way(NamedTuple):
    rule: Move
    held: Spans | None  # what the source must fetch first, if anything
    is_shared: bool  # whether those rows are few enough for the source to keep
    reach: Spans | None


@functools.lru_cache(maxsize=1024)
def shift(source: Layout, reach: Any, held: Spans | None, layout: Layout) -> Way | None:
    """How an array comes to `layout` if its `source_of` has the rows `held`; None if from afar."""
    part, axis = reach if type(reach) is Slice else None, layout.split
    own = source if part is None else part.plan.sources[0]
    if axis is None or axis != source.split or source.num_shards != layout.num_shards:
        return None
    if source.spans.overlap or layout.spans.overlap:
        return None
    taken = full_box(own.shape) if part is None else part.plan.pieces[0].taken
    rows, (starts, stops) = taken[axis], layout.spans.bounds
    first = rows.start + starts * rows.step
    needed = spans_between(
        first, np.where(stops > starts, first + (stops - starts - 1) * rows.step + 1, first)
    )
    rule = _move(Plan((own,), layout, (Piece(0, taken, full_box(layout.shape)),)))
    held, wanted = held or own.spans, None
    if not ghosts.covers(held, needed):
        depth = ghosts.depth(own.spans, needed)
        if depth is None:
            return None
        if not ghosts.is_narrow(own.spans, depth):
            return Way(rule, ghosts.joined(own.spans, needed), False, None)
        held = wanted = ghosts.widened(own.spans, held, depth, own.shape[axis])
    return Way(rule, wanted, True, ghosts.common_reach(layout, spans_within(held, rows)))


def shifted(data: Sharded, layout: Layout) -> Sharded:
    """`data` with other shard boundaries. The ghost rows that this takes travel now."""
    source = source_of(data)
    way = shift(data.layout, data.reach, source.held, layout)
    if way is None or not (way.is_shared or sizes.is_large(layout)):
        return exchange(copy_plan(data.layout, layout), [data])
    if not way.is_shared:
        source = _pending(_move(copy_plan(source.layout, source.layout)), source, None)
    if way.held is not None:
        ghosts.fetch(source, way.held)
    return _pending(way.rule, source, way.reach)


@functools.lru_cache(maxsize=1024)
def _roll(plan: Plan, axis: int, by: int, held: Spans | None) -> Way | None:
    layout, wanted = plan.target, None
    if axis == layout.split and layout.num_shards > 1:
        own, length = layout.spans, layout.shape[axis]
        by = by - length if 2 * by > length else by
        if not ghosts.is_narrow(own, abs(by)):
            return None
        if not ghosts.covers(held or own, spans_between(*own.bounds - by)):
            wanted = ghosts.widened(own, held or own, abs(by), None)
    return Way(_move(plan), wanted, True, None)


def rolled(plan: Plan, data: Sharded, axis: int, by: int) -> Sharded:
    """`data` after `plan`, which rolls it along `axis` by a positive number of rows."""
    is_across = axis == data.layout.split and data.layout.num_shards > 1
    way = _roll(plan, axis, by, data.held)
    if way is None or not (is_across or sizes.is_worth_waiting(data.mesh, data.layout)):
        return exchange(plan, [data])
    if data.steps and data.rule.step:
        finish_unless_streamed(data)  # as for a slice
    if way.held is not None:
        ghosts.fetch(data, way.held)
    return _pending(way.rule, data, None)


def patch_rule(inner: Layout, outer: Layout, box: Box) -> Move:
    """The array `outer` with `inner` in place of `box`, which has no steps and moves no rows."""
    whole, pieces = full_box(outer.shape), [Piece(0, full_box(inner.shape), box)]
    for axis, (rows, length) in enumerate(zip(box, outer.shape)):
        for side in filter(None, (range(rows.start), range(rows.stop, length))):
            around = (*box[:axis], side, *whole[axis + 1 :])
            pieces.append(Piece(1, around, around))
    return Move(Plan((inner, outer), outer, tuple(pieces), stays=True))


def patched(rule: Move, inner: Sharded, outer: Sharded) -> Sharded:
    """In new memory, and at once, so that the old can go."""
    if inner.stored is None and not inner.rule.is_traced:
        finish_unless_streamed(inner)  # the evaluator reads only buffers and streams
    result = Sharded(outer.mesh, rule.layout, outer.dtype, None, rule, (inner, outer))
    rule.finish(result)
    return result


def _pending(rule: Move, source: Sharded, reach: Spans | None) -> Sharded:
    mesh = source.mesh
    result = Sharded(mesh, rule.layout, source.dtype, None, rule, (source,))
    result.reach = result.held = reach
    is_borrowed = not source.steps and (source.traits or traits_of(source)).is_borrowed
    native.enter(result, source.steps)
    if is_borrowed or not mesh.fuse:
        result.finish()
    return result
