"""A block of a pending array, as programs and the arrays that they read."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape, with_length
from distkit.engine.fusion import cpu, gpu, plain
from distkit.engine.fusion.origins import ALL_ERRORS, raise_in_sum
from distkit.engine.fusion.pending import Link, Segmented
from distkit.engine.fusion.steps import Program
from distkit.engine.storage.sharded import Sharded, Slot


class Stretch(NamedTuple):
    """Rows of a block that one program gives. `links` are behind its steps."""

    start: int
    stop: int
    program: Program
    links: Sequence[Link]
    inputs: list[Array]


class Recipe:
    """How to compute one block, in stretches along `axis`: one unless an operand is segmented."""

    __slots__ = ("axis", "device", "dtype", "shape", "stretches")

    def __init__(
        self, device: Device, shape: Shape, dtype: np.dtype, axis: int, stretches: list[Stretch]
    ) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.axis, self.stretches = axis, stretches

    @classmethod
    def of(cls, device: Device, block: Any) -> "Recipe":
        """A recipe as it is, or an array as a recipe without steps."""
        if type(block) is Recipe:
            return block
        whole = Stretch(0, len(block) if block.ndim else 1, (), (), [block])
        return cls(device, block.shape, block.dtype, 0, [whole])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fill(self, out: Array) -> Array:
        """Write the values to `out`, which may be an input, but overlap none in any other way."""
        for stretch in self.stretches:
            target = self._part(out, stretch)
            if not stretch.program:
                target[...] = stretch.inputs[0]
            elif self.device.kind == "cpu":
                _run(stretch, target, target.shape, 0, False)
            else:
                gpu.run(self.device.xp, stretch.program, stretch.inputs, target)
        return out

    def array(self) -> Array:
        """The values, for reading."""
        if len(self.stretches) == 1 and not self.stretches[0].program:
            return self.stretches[0].inputs[0]
        return self.fill(self.device.empty(self.shape, self.dtype))

    def sum_into(self, out: Array, axes: Sequence[int], is_along: bool) -> Array:
        """On a CPU, the sums over `axes`, on which `out` has length 1. See sums.h."""
        if len(self.stretches) > 1 and self.axis in axes:
            return Recipe.of(self.device, self.array()).sum_into(out, axes, is_along)
        first, *others = self.stretches
        is_array = not (others or first.program) and first.inputs[0].shape == self.shape
        if is_array and not is_along and plain.sum_of_rows(first.inputs[0], tuple(axes), out):
            return out
        summed = sum(1 << axis for axis in axes)
        for stretch in self.stretches:
            shape = with_length(self.shape, self.axis, stretch.stop - stretch.start)
            _run(stretch, self._part(out, stretch), shape, summed, is_along)
        return out

    def rows(self, axis: int, start: int, stop: int) -> "Recipe":
        """The recipe of a range along `axis`."""
        back, kept = axis - len(self.shape), []
        for each in self.stretches:
            low, high, span = start, stop, (each.start, each.stop)
            if axis == self.axis:
                first, last = max(start, each.start), min(stop, each.stop)
                low, high, span = (
                    first - each.start,
                    last - each.start,
                    (first - start, last - start),
                )
            if low < high:
                inputs = [_rows(array, back, low, high) for array in each.inputs]
                kept.append(Stretch(*span, each.program, each.links, inputs))
        shape = with_length(self.shape, axis, stop - start)
        return Recipe(self.device, shape, self.dtype, self.axis, kept)

    def grouped(self, axis: int, length: int) -> "Recipe":
        """With `axis` as two, of which the second has `length`, which divides it."""
        if len(self.stretches) > 1 and axis == self.axis:
            return Recipe.of(self.device, self.array()).grouped(axis, length)
        back, stretches = axis - len(self.shape), []
        for each in self.stretches:
            stop = each.stop // length if axis == self.axis else each.stop
            inputs = [_grouped(array, back, length) for array in each.inputs]
            stretches.append(each._replace(stop=stop, inputs=inputs))
        shape = _in_groups(self.shape, axis, length)
        return Recipe(self.device, shape, self.dtype, self.axis + (axis < self.axis), stretches)

    def _part(self, out: Array, stretch: Stretch) -> Array:
        if len(self.stretches) == 1:
            return out
        return out[(slice(None),) * self.axis + (slice(stretch.start, stretch.stop),)]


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


def _run(stretch: Stretch, out: Array, shape: Shape, summed: int, is_along: bool) -> None:
    watched = ALL_ERRORS & ~4 if summed else 0  # a sum cannot underflow
    for link in stretch.links:
        watched |= link.watched
    errors = None if summed else plain.lone_step(stretch.program, stretch.inputs, out)
    if errors is None:
        errors = cpu.run(stretch.program, stretch.inputs, out, shape, watched, summed, is_along)
    if errors and any(errors):
        for link, own in zip(stretch.links, errors):
            # A step may run many times, but it warns once.
            fresh, link.watched = own & link.watched, link.watched & ~own
            link.origin.warn(link.step.name, fresh)
        raise_in_sum(errors[-1] if summed else 0)


def traced(slot: Slot, data: Sharded, rows: range | None = None) -> Recipe:
    """The recipe of `data`'s block at `slot`, or of some of its rows, numbered as in the whole."""
    axis, shape = data.layout.split or 0, slot.shape
    if rows is None:
        rows = range(slot.start, slot.start + (shape[axis] if shape else 1))
    else:
        shape = with_length(shape, axis, len(rows))
    stretches, start = [], rows.start
    while start < rows.stop and all(shape):
        trace = _Trace(slot, start, rows.stop)
        trace.value(data)
        stop, inputs, program = trace.stop, trace.inputs, tuple(trace.program)
        for position, first in trace.first_rows:
            array = inputs[position]
            if array.shape[axis - len(shape)] > stop - start:
                inputs[position] = _rows(array, axis - len(shape), start - first, stop - first)
        stretches.append(
            Stretch(start - rows.start, stop - rows.start, program, trace.links, inputs)
        )
        start = stop
    return Recipe(slot.device, shape, data.dtype, axis, stretches)


class _Trace:
    """The program for the rows from `start`. It lowers `stop` to where a segment ends."""

    __slots__ = ("first_rows", "inputs", "links", "program", "seen", "slot", "start", "stop")

    def __init__(self, slot: Slot, start: int, stop: int) -> None:
        self.slot, self.start, self.stop = slot, start, stop
        self.program: list[Any] = []
        self.links: list[Link] = []
        self.inputs: list[Array] = []
        self.first_rows: list[tuple[int, int]] = []  # for each split input, where it starts
        self.seen: dict[int, tuple[int, Any]] = {}

    def value(self, data: Any) -> int:
        """The number by which the program knows `data`."""
        if not isinstance(data, Sharded):
            return self._input(data, None)
        if id(data) in self.seen:
            return self.seen[id(data)][0]
        # Read once, since another thread may finish it.
        operands = getattr(data, "operands", None)
        if not operands:
            layout = data.layout
            first = None if layout.split is None else layout.spans.starts[self.slot.index]
            number = self._input(data.block(self.slot), first)
        elif isinstance(data, Link):
            self.program.append((data.step, *map(self.value, operands)))
            self.links.append(data)
            number = len(self.links) - 1
        else:
            assert isinstance(data, Segmented)
            number = self._segment(data, operands[0])
        self.seen[id(data)] = number, data
        return number

    def _segment(self, data: Segmented, source: Sharded) -> int:
        for start, stop, array in data.segments[self.slot.position]:
            if self.start < stop:
                self.stop = min(self.stop, stop)
                return self.value(source) if array is None else self._input(array, start)
        raise AssertionError("the segments must cover the block")

    def _input(self, array: Array, first_row: int | None) -> int:
        if first_row is not None:
            self.first_rows.append((len(self.inputs), first_row))
        self.inputs.append(array)
        return -len(self.inputs)
