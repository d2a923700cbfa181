"""Cutting a box into tiles of bounded size."""

import itertools
import math
from collections.abc import Iterator

from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile


def full_tile(shape: Shape) -> Tile:
    return tuple(slice(0, length) for length in shape)


def extent(box: Tile) -> Shape:
    return tuple(side.stop - side.start for side in box)


def tile_shape(shape: Shape, itemsize: int, limit: int, grain: Shape | None = None) -> Shape:
    """The most whole `grain`s, and at least one, that fit in `limit` bytes; last axes first."""
    steps = list(grain or (1,) * len(shape))
    for axis in reversed(range(len(shape))):
        room = limit // (itemsize * math.prod(steps))
        steps[axis] *= max(1, min(room, -(-shape[axis] // steps[axis])))
    return tuple(steps)


def cut_up(box: Tile, itemsize: int, limit: int, grain: Shape | None = None) -> Iterator[Tile]:
    """Tiles that cover `box`, cut at multiples of `grain`; without one they follow in C order."""
    if 0 in extent(box):
        return iter(())
    steps = tile_shape(extent(box), itemsize, limit, grain)
    return itertools.product(*map(_cuts, box, steps, grain or itertools.repeat(1)))


def _cuts(side: slice, step: int, grain: int) -> list[slice]:
    starts = range(side.start - side.start % grain, side.stop, step)
    return [slice(max(start, side.start), min(start + step, side.stop)) for start in starts]
