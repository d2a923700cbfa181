"""Arrays that view some memory many times, as windows do, and how to work on them unexpanded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile
from distkit.engine.kernels.window import Window

# Elements expanded at a time: what stays in a CPU's cache, and what is worth a GPU's launch.
PART_SIZE = {"cpu": 1 << 16, "cuda": 1 << 24}


def restrided(xp: Any, x: Array, shape: Any, strides: Any) -> Array:
    return xp.lib.stride_tricks.as_strided(x, tuple(shape), tuple(strides))


def windows_of(xp: Any, x: Array, shape: Shape, windows: Sequence[Window]) -> Array:
    """The view, of `shape`, whose last axes run along `windows` of `x`."""
    strides = [*x.strides, *(x.strides[window.axis] for window in windows)]
    for window in windows:
        strides[window.axis] *= window.step
    return restrided(xp, x, shape, strides)


def under_windows(tile: Tile, windows: Sequence[Window]) -> Tile:
    """The part of an array that lies under a tile of its `windows`."""
    sides = list(tile[: len(tile) - len(windows)])
    for (axis, _, step), taps in zip(windows, tile[len(sides) :]):
        first, last = tile[axis].start, tile[axis].stop - 1
        sides[axis] = slice(first * step + taps.start, last * step + taps.stop)
    return tuple(sides)


def _moving_axes(x: Array) -> list[int]:
    """The axes along which the address changes, from the shortest stride up."""
    moving = (axis for axis in range(x.ndim) if x.shape[axis] > 1 and x.strides[axis])
    return sorted(moving, key=lambda axis: abs(x.strides[axis]))


def overlaps(x: Array) -> bool:
    """Whether two axes of `x` run over the same stretch of memory. Broadcasting does not count."""
    if x.ndim < 2 or x.flags.c_contiguous or not x.size:
        return False
    reach = 0
    for axis in _moving_axes(x):
        if abs(x.strides[axis]) <= reach:
            return True
        reach += abs(x.strides[axis]) * (x.shape[axis] - 1)
    return False


class Footprint:
    """The memory under an array, as `base`, in which overlapping axes are joined into one."""

    def __init__(self, xp: Any, x: Array) -> None:
        self.xp, self.shape = xp, x.shape
        self.flips: Any = (*(slice(None, None, -1 if step < 0 else 1) for step in x.strides), ...)
        x = x[self.flips]
        groups: list[list[int]] = []
        strides: list[int] = []
        reaches: list[int] = []
        for axis in _moving_axes(x):
            if not groups or x.strides[axis] > reaches[0]:
                groups, strides, reaches = [[], *groups], [0, *strides], [0, *reaches]
            groups[0].append(axis)
            strides[0] = math.gcd(strides[0], x.strides[axis])
            reaches[0] += x.strides[axis] * (x.shape[axis] - 1)
        lengths = (reach // stride + 1 for reach, stride in zip(reaches, strides))
        self.base = restrided(xp, x, lengths, strides)
        # For each axis that moves: the axis of `base` that it runs along, and how fast.
        self.paces = {
            axis: (i, x.strides[axis] // strides[i])
            for i, group in enumerate(groups)
            for axis in group
        }

    def view(self, values: Array) -> Array:
        """The array again, over `values`, which has the shape of `base`, in place of `base`."""
        strides = [0] * len(self.shape)
        for axis, (along, pace) in self.paces.items():
            strides[axis] = values.strides[along] * pace
        return restrided(self.xp, values, self.shape, strides)[self.flips]


def recast(device: Device, x: Array, dtype: np.dtype) -> Array:
    """`x` as `dtype`; itself if it has it. What `x` views many times is converted once."""
    if x.dtype == dtype:
        return x
    x = x.real if x.dtype.kind == "c" and dtype.kind in "fiu" else x
    if not x.size or x.flags.c_contiguous:
        return device.clone(x, dtype)
    footprint = Footprint(device.xp, x)
    if footprint.base.size > x.size:
        return device.clone(x, dtype)
    return footprint.view(device.clone(footprint.base, dtype))


def conjugated(xp: Any, x: Array) -> Array:
    """The complex conjugate; what `x` views many times is computed once."""
    if x.dtype.kind != "c":
        return x
    if not overlaps(x):
        return xp.asarray(xp.conj(x))
    footprint = Footprint(xp, x)
    return footprint.view(xp.conj(footprint.base))


def parts(device: Device, shape: Shape) -> Iterator[Tile]:
    """Tiles that cover `shape`, each small enough to expand. Short axes are the last to be cut."""
    sides = list(shape)
    while math.prod(sides) > PART_SIZE[device.kind]:
        longest = sides.index(max(sides))
        sides[longest] = -(-sides[longest] // 2)
    return tiles_of(shape, sides)


def slabs(device: Device, shape: Shape) -> Iterator[Tile]:
    """Like `parts`, but each tile is one stretch of a C-ordered array."""
    return stretches(shape, PART_SIZE[device.kind])


def stretches(shape: Shape, room: int) -> Iterator[Tile]:
    """Consecutive tiles of a C-ordered array, each of at least one element and at most `room`."""
    sides = []
    for length in reversed(shape):
        sides.append(min(length, max(room, 1)))
        room //= length or 1
    return tiles_of(shape, sides[::-1])


def tiles_of(shape: Shape, sides: Sequence[int]) -> Iterator[Tile]:
    """Tiles that cover `shape` in C order, about equal and no longer than `sides`."""
    return itertools.product(*map(_cuts, shape, sides))


def _cuts(length: int, side: int) -> list[slice]:
    side = math.ceil(length / math.ceil(length / side)) if length else 1
    return [slice(start, min(start + side, length)) for start in range(0, length, side)]
