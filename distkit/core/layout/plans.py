"""Plans: which box of which array goes where, and one rank's share of the resulting moves."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from distkit.core.layout.layouts import Layout, Shape, with_length
from distkit.core.layout.placement import Placement

Box = tuple[range, ...]  # of the whole array: the rows on each axis
Tile = tuple[slice, ...]  # of one block or file, small enough to handle at once
Index = tuple[Any, ...]


class Piece(NamedTuple):
    """The elements `taken` of one source become the elements `given`, in rising order."""

    source: int
    taken: Box
    given: Box


class Plan(NamedTuple):
    """A movement in global coordinates, the same on every rank.

    `rereads`: pieces take some element twice, so the reversed plan must add.
    `adds`: pieces give some element twice, and add up there.
    `stays`: the op knows that no element leaves its shard.
    """

    sources: tuple[Layout, ...]
    target: Layout
    pieces: tuple[Piece, ...]
    rereads: bool = False
    adds: bool = False
    stays: bool = False

    def reversed(self) -> list["Plan"]:
        """For each source, the plan that carries the target's gradient back to it."""
        back: list[list[Piece]] = [[] for _ in self.sources]
        for piece in self.pieces:
            back[piece.source].append(_turned_round(piece))
        adds = self.rereads or (self.target.split is not None and self.target.spans.overlap)
        return [
            Plan((self.target,), layout, tuple(pieces), self.adds, adds, self.stays)
            for layout, pieces in zip(self.sources, back)
        ]


def _turned_round(piece: Piece) -> Piece:
    ways = [slice(None, None, 1 if rows.step > 0 else -1) for rows in piece.taken]
    boxes = (tuple(rows[way] for rows, way in zip(box, ways)) for box in (piece.given, piece.taken))
    return Piece(0, *boxes)


class Move(NamedTuple):
    """One box from one block to another. Moves sort in the order in which they are applied."""

    to_block: int
    from_block: int
    piece: int
    source: int
    taken: Index
    given: Index
    shape: Shape
    peer: int


class Schedule(NamedTuple):
    """One rank's part in a plan."""

    incoming: list[list[Move]]  # for each local block of the target
    outgoing: list[Move]  # to other ranks
    has_gaps: list[bool]  # for each local block of the target: not every element is given
    communicates: bool  # the same on every rank
    digest: int


def full_box(shape: Shape) -> Box:
    return tuple(map(range, shape))


@functools.lru_cache(maxsize=256)
def copy_plan(source: Layout, target: Layout) -> Plan:
    """The same array in another layout."""
    box = full_box(source.shape)
    return Plan((source,), target, (Piece(0, box, box),))


@functools.lru_cache(maxsize=256)
def schedule(plan: Plan, placement: Placement) -> Schedule:
    """Work out this rank's receives and sends, and nobody else's."""
    blocks = placement.local_blocks(plan.target)
    incoming = [sorted(_incoming(plan, block, placement)) for block in blocks]
    gaps = [
        sum(math.prod(move.shape) for move in moves) < math.prod(plan.target.block_shape(block))
        for block, moves in zip(blocks, incoming)
    ]
    stays = plan.stays or all(_stays(plan, piece) for piece in plan.pieces)
    if stays or placement.num_ranks == 1:
        return Schedule(incoming, [], gaps, False, 0)
    digest = xxh3_64_intdigest(repr((plan.sources, plan.target)).encode())
    return Schedule(incoming, sorted(_outgoing(plan, placement)), gaps, True, digest)


def _stays(plan: Plan, piece: Piece) -> bool:
    source, target = plan.sources[piece.source], plan.target
    if source.is_replicated:
        return True
    axis = source.split
    if axis is None or axis != target.split or source.spans is not target.spans:
        return False
    return piece.taken[axis] == piece.given[axis] and not source.spans.overlap


def _incoming(plan: Plan, block: int, placement: Placement) -> Iterator[Move]:
    for number, (source, taken, given) in enumerate(plan.pieces):
        layout = plan.sources[source]
        given, taken = _narrow(plan.target, block, given, taken)
        for from_block in _blocks_under(layout, taken):
            part, place = _narrow(layout, from_block, taken, given)
            if all(part):
                peer = placement.holder(layout, from_block)
                yield _move(plan, number, from_block, block, part, place, peer)


def _outgoing(plan: Plan, placement: Placement) -> Iterator[Move]:
    for number, piece in enumerate(plan.pieces):
        layout = plan.sources[piece.source]
        for from_block in () if layout.is_replicated else placement.local_blocks(layout):
            taken, given = _narrow(layout, from_block, piece.taken, piece.given)
            for block in _blocks_under(plan.target, given):
                place, part = _narrow(plan.target, block, given, taken)
                for peer in _holders(plan.target, block, placement):
                    if all(part) and peer != placement.rank:
                        yield _move(plan, number, from_block, block, part, place, peer)


def _holders(layout: Layout, block: int, placement: Placement) -> range | list[int]:
    return range(placement.num_ranks) if layout.is_replicated else [placement.holder(layout, block)]


def _move(
    plan: Plan, piece: int, from_block: int, block: int, taken: Box, given: Box, peer: int
) -> Move:
    source = plan.pieces[piece].source
    part = _index(plan.sources[source], from_block, taken)
    place = _index(plan.target, block, given)
    return Move(block, from_block, piece, source, part, place, tuple(map(len, taken)), peer)


def _blocks_under(layout: Layout, box: Box) -> list[int]:
    """The blocks that may hold some of `box`."""
    if not all(box):
        return []
    if layout.split is None:
        return [0]
    first, last = sorted((box[layout.split][0], box[layout.split][-1]))
    return layout.spans.touching(first, last + 1)


def _narrow(layout: Layout, block: int, box: Box, twin: Box) -> tuple[Box, Box]:
    """Cut `box` down to what `block` holds, and `twin` to the same positions."""
    axis = layout.split
    if axis is None:
        return box, twin
    kept = positions_within(box[axis], layout.spans.starts[block], layout.spans.stops[block])
    return with_length(box, axis, box[axis][kept]), with_length(twin, axis, twin[axis][kept])


def positions_within(rows: range, start: int, stop: int) -> slice:
    """The positions within `rows` of the values from `start` to `stop`."""
    near, far = (start, stop) if rows.step > 0 else (stop - 1, start - 1)
    first, last = (max(0, -((rows.start - edge) // rows.step)) for edge in (near, far))
    return slice(first, last)


def _index(layout: Layout, block: int, box: Box) -> Index:
    """The global `box` as an index into `block`. The ellipsis keeps a 0-d result an array."""
    shifts = [0] * layout.ndim
    if layout.split is not None:
        shifts[layout.split] = layout.spans.starts[block]
    return (*map(as_slice, box, shifts), ...)


def as_slice(rows: range, shift: int) -> slice:
    first, last = rows[0] - shift, rows[-1] - shift
    # Equal plans must give equal strides, and ranges of one element are equal whatever their step.
    if rows.step > 0 or first == last:
        return slice(first, last + 1, rows.step if first != last else 1)
    return slice(first, last - 1 if last else None, rows.step)
