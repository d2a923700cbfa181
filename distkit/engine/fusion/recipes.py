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
from distkit.engine.fusion.call_sites import raise_in_sum
from distkit.engine.fusion.tracing import Stretch
from distkit.engine.storage import streams

Part = tuple[Stretch, list[Array]]  # with the arrays from which it cuts its inputs


class Recipe:
    """How to compute a box, in one part for each program. They come from `expression`.

    If it `streams`, some inputs are parts of streams, which are read a tile at a time.
    """

    __slots__ = ("device", "dtype", "expression", "parts", "shape", "streams")

    def __init__(
        self,
        device: Device,
        shape: Shape,
        dtype: np.dtype,
        parts: list[Part],
        expression: Any,
        streams: bool = False,
    ) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.parts, self.expression, self.streams = parts, expression, streams

    @classmethod
    def of(cls, device: Device, block: Any) -> "Recipe":
        """A recipe as it is, or an array as a recipe without steps."""
        if type(block) is Recipe:
            return block
        whole = Stretch(full_box(block.shape), None, (), [])
        return cls(device, block.shape, block.dtype, [(whole, [block])], None)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fill(self, out: Array) -> Array:
        """Write the values to `out`, which may be an input, but overlap none in any other way."""
        if self.streams:
            for tile in cut_up(full_tile(self.shape), 1, streams.TILE):
                self.tile(tile).loaded().fill(out[tile])
            return out
        if self.device.kind == "cpu":
            self._run(out)
            return out
        for stretch, arrays in self.parts:
            if stretch.program:
                target = out if stretch.place is None else out[stretch.place]
                gpu.run(self.device.xp, stretch.program, stretch.cut(arrays), target)
            else:
                out[stretch.place or ...] = stretch.source(arrays)
        return out

    def array(self) -> Array:
        """The values, for reading."""
        if (source := self._source()) is not None:
            return streams.values_of(source)
        return self.fill(self.device.empty(self.shape, self.dtype))

    def _source(self) -> Any:
        """Its input, if it only copies one."""
        if len(self.parts) != 1 or self.parts[0][0].program:
            return None
        ((stretch, arrays),) = self.parts
        return stretch.source(arrays)

    def sum_into(self, out: Array, axes: Sequence[int], is_along: bool) -> Array:
        """On a CPU, the sums over `axes`, on which `out` has length 1. See sums.h."""
        if any(map(self._is_cut, axes)):
            return self._whole().sum_into(out, axes, is_along)
        self._run(out, sum(1 << axis for axis in axes), is_along)
        return out

    def rows(self, axis: int, start: int, stop: int) -> "Recipe":
        """The recipe of a range along `axis`."""
        back, kept = axis - len(self.shape), []
        for stretch, arrays in self.parts:
            own = stretch.box[axis]
            first, last = max(start, own.start), min(stop, own.stop)
            if first < last:
                box = with_length(stretch.box, axis, range(first - start, last - start))
                first, last = first - own.start, last - own.start
                cut = [_rows(x, back, first, last) for x in stretch.cut(arrays)]
                kept.append((stretch.within(box), cut))
        shape = with_length(self.shape, axis, stop - start)
        return Recipe(self.device, shape, self.dtype, kept, self.expression, self.streams)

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
        parts = [
            (stretch.within(stretch.box), list(map(streams.values_of, stretch.cut(arrays))))
            for stretch, arrays in self.parts
        ]
        return Recipe(self.device, self.shape, self.dtype, parts, self.expression)

    def is_windows(self) -> bool:
        """Whether it is no more than a part of a stream of windows."""
        part = self._source() if self.streams else None
        return type(part) is streams.Part and part.data.rule.overlaps

    def grouped(self, axis: int, length: int) -> "Recipe":
        """With `axis` as two, of which the second has `length`, which divides it."""
        if self._is_cut(axis):
            return self._whole().grouped(axis, length)
        shape, back, parts = _in_groups(self.shape, axis, length), axis - len(self.shape), []
        for stretch, arrays in self.parts:
            inputs = stretch.cut(arrays)
            box = (*stretch.box[:axis], range(shape[axis]), range(length), *stretch.box[axis + 1 :])
            parts.append((stretch.within(box), [_grouped(x, back, length) for x in inputs]))
        return Recipe(self.device, shape, self.dtype, parts, self.expression)

    def _is_cut(self, axis: int) -> bool:
        return any(len(stretch.box[axis]) < self.shape[axis] for stretch, _ in self.parts)

    def _whole(self) -> "Recipe":
        return Recipe.of(self.device, self.array())

    def _run(self, out: Array, summed: int = 0, is_along: bool = False) -> None:
        watched = self.expression.watched if self.expression else 0
        for stretch, errors in cpu.run(self.parts, out, watched, summed, is_along):
            for maker, (step, *_), own in zip(stretch.makers, stretch.program, errors):
                self.expression.values[maker].call_site.warn(step.name, own)
            raise_in_sum(errors[-1] if summed else 0)


def write(slot: Any, out: Array, values: Any) -> None:
    """A kernel: `out[...] = values`, which may be a recipe."""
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
