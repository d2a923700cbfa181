"""A box of a pending array, as programs and the arrays that they read."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape, with_length
from distkit.core.layout.plans import Tile, full_box
from distkit.core.layout.tiling import cut_up, full_tile
from distkit.engine.fusion import cpu, gpu
from distkit.engine.fusion.call_sites import ALL_ERRORS, raise_in_sum
from distkit.engine.fusion.tracing import Stretch
from distkit.engine.storage import streams

Part = tuple[Stretch, list[Array]]  # with its inputs


class Recipe:
    """How to compute a box, in one part for each program. `nodes` made the programs' steps.

    If it `streams`, some inputs are parts of streams, which are read a tile at a time.
    """

    __slots__ = ("device", "dtype", "nodes", "parts", "shape", "streams")

    def __init__(
        self,
        device: Device,
        shape: Shape,
        dtype: np.dtype,
        parts: list[Part],
        nodes: Sequence[Any],
        streams: bool = False,
    ) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.parts, self.nodes, self.streams = parts, nodes, streams

    @classmethod
    def of(cls, device: Device, block: Any) -> "Recipe":
        """A recipe as it is, or an array as a recipe without steps."""
        if type(block) is Recipe:
            return block
        whole = Stretch(full_box(block.shape), None, (), [], [])
        return cls(device, block.shape, block.dtype, [(whole, [block])], ())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fill(self, out: Array) -> Array:
        """Write the values to `out`, which may be an input, but overlap none in any other way."""
        if self.streams:
            for tile in cut_up(full_tile(self.shape), 1, streams.TILE):
                self.tile(tile).loaded().fill(out[tile])
            return out
        for stretch, inputs in self.parts:
            target = out if stretch.place is None else out[stretch.place]
            if not stretch.program:
                target[...] = inputs[0]
            elif self.device.kind == "cpu":
                self._run(stretch, inputs, target, target.shape, 0, False)
            else:
                gpu.run(self.device.xp, stretch.program, inputs, target)
        return out

    def array(self) -> Array:
        """The values, for reading."""
        if len(self.parts) == 1 and not self.parts[0][0].program:
            return streams.values_of(self.parts[0][1][0])
        return self.fill(self.device.empty(self.shape, self.dtype))

    def sum_into(self, out: Array, axes: Sequence[int], is_along: bool) -> Array:
        """On a CPU, the sums over `axes`, on which `out` has length 1. See sums.h."""
        if any(map(self._is_cut, axes)):
            return self._whole().sum_into(out, axes, is_along)
        summed = sum(1 << axis for axis in axes)
        for stretch, inputs in self.parts:
            target = out[tuple(slice(rows.start, rows.stop) for rows in stretch.box)]
            self._run(stretch, inputs, target, tuple(map(len, stretch.box)), summed, is_along)
        return out

    def rows(self, axis: int, start: int, stop: int) -> "Recipe":
        """The recipe of a range along `axis`."""
        back, kept = axis - len(self.shape), []
        for stretch, inputs in self.parts:
            own = stretch.box[axis]
            first, last = max(start, own.start), min(stop, own.stop)
            if first < last:
                box = with_length(stretch.box, axis, range(first - start, last - start))
                cut = [_rows(x, back, first - own.start, last - own.start) for x in inputs]
                kept.append((stretch.within(box), cut))
        shape = with_length(self.shape, axis, stop - start)
        return Recipe(self.device, shape, self.dtype, kept, self.nodes, self.streams)

    def tile(self, tile: Tile) -> "Recipe":
        """The recipe of a range along each of the first axes."""
        recipe = self
        for axis, side in enumerate(tile):
            if side.stop - side.start < self.shape[axis]:
                recipe = recipe.rows(axis, side.start, side.stop)
        return recipe

    def loaded(self) -> "Recipe":
        """With its inputs read from their streams."""
        if not self.streams:
            return self
        parts = [(stretch, list(map(streams.values_of, own))) for stretch, own in self.parts]
        return Recipe(self.device, self.shape, self.dtype, parts, self.nodes)

    def is_windows(self) -> bool:
        """Whether it is no more than a part of a stream of windows."""
        if not self.streams or len(self.parts) != 1 or self.parts[0][0].program:
            return False
        (part,) = self.parts[0][1]
        return type(part) is streams.Part and part.data.rule.overlaps

    def grouped(self, axis: int, length: int) -> "Recipe":
        """With `axis` as two, of which the second has `length`, which divides it."""
        if self._is_cut(axis):
            return self._whole().grouped(axis, length)
        shape, back, parts = _in_groups(self.shape, axis, length), axis - len(self.shape), []
        for stretch, inputs in self.parts:
            box = (*stretch.box[:axis], range(shape[axis]), range(length), *stretch.box[axis + 1 :])
            parts.append((stretch.within(box), [_grouped(x, back, length) for x in inputs]))
        return Recipe(self.device, shape, self.dtype, parts, self.nodes)

    def _is_cut(self, axis: int) -> bool:
        return any(len(stretch.box[axis]) < self.shape[axis] for stretch, _ in self.parts)

    def _whole(self) -> "Recipe":
        return Recipe.of(self.device, self.array())

    def _run(
        self, stretch: Stretch, inputs: Any, out: Array, shape: Shape, summed: int, is_along: bool
    ) -> None:
        program, nodes = stretch.program, self.nodes
        watched = ALL_ERRORS & ~4 if summed else 0  # a sum cannot underflow
        for maker in stretch.makers:
            watched |= nodes[maker].call_site.watched
        errors = cpu.run(program, inputs, out, shape, watched, summed, is_along)
        if errors:
            for maker, (step, *_), own in zip(stretch.makers, program, errors):
                nodes[maker].call_site.warn(step.name, own)
            raise_in_sum(errors[-1] if summed else 0)


def write(out: Array, values: Any) -> None:
    """`out[...] = values`, which may be a recipe."""
    if type(values) is Recipe:
        values.fill(out)
    else:
        out[...] = values


def _rows(array: Array, back: int, start: int, stop: int) -> Array:
    """`back` counts the axis from the end, as broadcasting does."""
    if array.ndim < -back or array.shape[back] == 1:
        return array
    return array[(slice(None),) * (array.ndim + back) + (slice(start, stop),)]


def _in_groups(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], shape[axis] // length, length, *shape[axis + 1 :])


def _grouped(array: Array, back: int, length: int) -> Array:
    if array.ndim < -back:
        return array
    axis = array.ndim + back
    return array.reshape(_in_groups(array.shape, axis, min(length, array.shape[axis])))
