"""Cutting a box of an array into tiles of bounded size, and finding a tile's bytes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distkit.core.layout.layouts import Shape, with_length
from distkit.core.layout.plans import Tile
from distkit.core.layout.tiling import cut_up
from distkit.core.layout.tiling import extent as extent
from distkit.core.layout.tiling import full_tile as full_tile
from distkit.core.layout.tiling import tile_shape as tile_shape

TILE_BYTES = 1 << 22


def shifted(box: Tile, axis: int | None, by: int) -> Tile:
    if axis is None:
        return box
    return with_length(box, axis, slice(box[axis].start + by, box[axis].stop + by))


def even_step(length: int, step: int) -> int:
    """At most `step`, and nearly a divisor of `length`: a chunk that sticks out is stored whole."""
    if length % step == 0:
        return step
    return 1 if step < 32 else math.ceil(length / math.ceil(length / step))


def tiles(box: Tile, itemsize: int, grain: Shape | None = None, scale: int = 1) -> Iterator[Tile]:
    """Tiles that cover `box`, cut at multiples of `grain`; without one they follow in C order."""
    return cut_up(box, itemsize, TILE_BYTES * scale, grain)


class Runs(NamedTuple):
    """`number` stretches of `size` bytes, `stride` apart."""

    first: int
    number: int
    size: int
    stride: int


def runs_of(tile: Tile, shape: Shape, itemsize: int) -> Runs:
    """Where a tile of a shard lies in the bytes of the whole, C-ordered array.

    A shard is narrowed along one axis only, which is why the runs are evenly spaced.
    """
    sides = extent(tile)
    last = max((axis for axis in range(len(shape)) if sides[axis] != shape[axis]), default=0)
    first = sum(side.start * math.prod(shape[axis + 1 :]) for axis, side in enumerate(tile))
    size, stride = math.prod(sides[last:]), math.prod(shape[last:])
    return Runs(first * itemsize, math.prod(sides[:last]), size * itemsize, stride * itemsize)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A flat view of a C-ordered array's memory."""
    return array.reshape(-1).view(np.uint8)
