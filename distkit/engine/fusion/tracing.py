"""From an expression's structure and a box of its result to the programs that compute the box.

Only integers are involved, so the answer is kept: a statement in a loop is traced once.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from distkit.core.layout.layouts import Layout, with_length
from distkit.core.layout.plans import Box, Index, as_slice, full_box
from distkit.core.layout.spans import Spans
from distkit.engine import native
from distkit.engine.fusion.steps import Program, cast_step

# An expression's structure has an entry for each node, after those of its operands:
#   (a map's or a move's rule, the numbers of its operands' entries)
#   (BUFFER, layout, dtype)
#   (GHOSTS, the number of the entry that has the shard's own rows, the rows held)
#   (NUMBER,)
BUFFER, GHOSTS, NUMBER = "buffer", "ghosts", "number"
native.know(BUFFER=BUFFER, GHOSTS=GHOSTS, number_entry=(NUMBER,))
Entries = tuple[tuple[Any, ...], ...]


class Stretch:
    """A part of the box that one program gives, and the boxes of arrays that it reads."""

    __slots__ = ("box", "boxes", "inputs", "makers", "place", "program", "shape", "tasks")

    def __init__(
        self,
        box: Box,
        place: Index | None,
        program: Program,
        makers: list[int],
        inputs: list[tuple[int, Box | None]] | None = None,
    ) -> None:
        self.box, self.shape = box, tuple(map(len, box))  # counted from the whole box's corner
        self.place = place  # the same; None if it is all of it
        self.program, self.makers = program, makers  # for each step, the entry whose op has it
        self.tasks = [b"", b""]  # as cpu.py encodes it: to sum, and to fill
        # An entry and the box of its array, or None for all; and the same with indices.
        # Without `inputs`, the stretch is given just what its program reads.
        self.boxes = inputs
        self.inputs = inputs and [(n, None if own is None else _index(own)) for n, own in inputs]

    def cut(self, arrays: list[Any]) -> list[Any]:
        """The program's inputs, from the arrays of all entries."""
        if not self.inputs:
            return arrays
        return [arrays[n] if index is None else arrays[n][index] for n, index in self.inputs]

    def source(self, arrays: list[Any]) -> Any:
        """The one input of a stretch that has no program."""
        number, index = self.inputs[0] if self.inputs else (0, None)
        return arrays[number] if index is None else arrays[number][index]

    def within(self, box: Box) -> "Stretch":
        """The same program in another place, for inputs that are cut already."""
        return Stretch(box, _index(box), self.program, self.makers)


class Tracing(NamedTuple):
    stretches: list[Stretch]
    buffers: list[int]  # the entries of each kind that they read
    ghosts: list[int]


def layout_of(entries: Entries, number: int) -> Layout:
    kind, *details = entries[number]
    if kind is GHOSTS:
        return layout_of(entries, details[0])
    return details[0] if kind is BUFFER else kind.layout


def own_box(layout: Layout, shard: int) -> Box:
    box, axis = full_box(layout.shape), layout.split
    if axis is None:
        return box
    return with_length(box, axis, range(layout.spans.starts[shard], layout.spans.stops[shard]))


@functools.lru_cache(maxsize=1024)
def tracer(entries: Entries) -> Callable[[int, Box | None], Tracing]:
    """`traced` for one structure, which takes a while to look up."""
    return functools.lru_cache(maxsize=256)(functools.partial(traced, entries))


def traced(entries: Entries, shard: int, box: Box | None) -> Tracing:
    """How a shard computes `box`, or else its own block, of the last entry."""
    root = len(entries) - 1
    if box is None:
        box = own_box(layout_of(entries, root), shard)
    found: list[Stretch] = []
    todo = [full_box(tuple(map(len, box)))] * all(box)
    while todo:
        part = todo.pop()
        trace = _Trace(entries, shard, [len(rows) for rows in part])
        trace.value(root, tuple(rows[at.start : at.stop] for rows, at in zip(box, part)))
        done = tuple(rows[:length] for rows, length in zip(part, trace.lengths))
        for axis, length in enumerate(trace.lengths):
            if length < len(part[axis]):
                todo.append((*done[:axis], part[axis][length:], *part[axis + 1 :]))
        index = _index(done) if found or todo else None
        found.append(Stretch(done, index, tuple(trace.program), trace.makers, trace.cut_inputs()))
    read = sorted({number for stretch in found for number, _ in stretch.inputs or ()})
    return Tracing(
        found, *([n for n in read if entries[n][0] is kind] for kind in (BUFFER, GHOSTS))
    )


def _index(box: Box) -> Index:
    return (*(as_slice(rows, 0) for rows in box), ...)


class _Trace:
    """The program for a box's first corner. It shortens `lengths` to where that program ends."""

    def __init__(self, entries: Entries, shard: int, lengths: list[int]) -> None:
        self.entries, self.shard, self.lengths = entries, shard, lengths
        self.program: list[tuple[Any, ...]] = []
        self.makers: list[int] = []
        self.inputs: list[tuple[int, Box]] = []
        self.seen: dict[tuple[int, Box], int] = {}

    def cut_inputs(self) -> list[tuple[int, Box | None]]:
        found = []
        for number, box in self.inputs:
            lengths = self.lengths[len(self.lengths) - len(box) :]
            cut = tuple(rows[:length] for rows, length in zip(box, lengths))
            kind, *details = self.entries[number]
            shape = details[0].block_shape(self.shard) if kind is BUFFER else None
            is_whole = kind is NUMBER or (shape is not None and cut == full_box(shape))
            found.append((number, None if is_whole else cut))
        return found

    def value(self, number: int, box: Box) -> int:
        """The number by which the program knows `box` of an entry."""
        if (number, box) not in self.seen:
            self.seen[number, box] = self._value(number, box)
        return self.seen[number, box]

    def _value(self, number: int, box: Box) -> int:
        kind, *details = self.entries[number]
        if kind is NUMBER:
            return self._input(number, ())
        if kind is BUFFER:
            layout, axis = details[0], details[0].split
            if axis is not None:
                box = with_length(box, axis, _moved(box[axis], -layout.spans.starts[self.shard]))
            return self._input(number, box)
        if kind is GHOSTS:
            return self._with_ghosts(number, box, *details)
        if kind.step is None:
            return self._move(kind.plan, details, box)
        operands = [self._operand(number, *pair, box) for pair in zip(details, kind.step.inputs)]
        return self._step(number, kind.step, *operands)

    def _input(self, number: int, box: Box) -> int:
        self.inputs.append((number, box))
        return -len(self.inputs)

    def _step(self, maker: int, *step: Any) -> int:
        self.program.append(step)
        self.makers.append(maker)
        return len(self.program) - 1

    def _operand(self, maker: int, number: int, dtype: Any, box: Box) -> int:
        """Broadcast against `box`, and cast to `dtype`."""
        if self.entries[number][0] is NUMBER:
            return self.value(number, ())
        shape = layout_of(self.entries, number).shape
        pairs = zip(shape, box[len(box) - len(shape) :])
        value = self.value(number, tuple(range(1) if n == 1 else rows for n, rows in pairs))
        own = self._dtype(number)
        return value if own == dtype else self._step(maker, cast_step(own, dtype), value)

    def _dtype(self, number: int) -> Any:
        kind, *details = self.entries[number]
        if kind is BUFFER:
            return details[1]
        return self._dtype(details[0]) if kind is GHOSTS or kind.step is None else kind.step.dtype

    def _up_to(self, box: Box, axis: int, stop: int) -> Box:
        """`box` without the rows from `stop` on, which another stretch will have."""
        rows = range(box[axis].start, min(box[axis].stop, stop), box[axis].step)
        if len(rows) < len(box[axis]):
            back = axis - len(box)
            self.lengths[back] = min(self.lengths[back], len(rows))
        return with_length(box, axis, rows)

    def _move(self, plan: Any, sources: list[int], box: Box) -> int:
        source, taken, given = next(
            piece for piece in plan.pieces if all(a[0] in b for a, b in zip(box, piece.given))
        )
        for axis, rows in enumerate(given):
            box = self._up_to(box, axis, rows.stop)
        within = (_moved(rows, -place.start) for rows, place in zip(box, given))
        return self.value(
            sources[source], tuple(a[b.start : b.stop : b.step] for a, b in zip(taken, within))
        )

    def _with_ghosts(self, number: int, box: Box, inner: int, held: Spans) -> int:
        """A ghost array has the rows before the shard's own, and then those after them."""
        layout = layout_of(self.entries, inner)
        axis: Any = layout.split
        own, length = own_box(layout, self.shard)[axis], layout.shape[axis]
        if box[axis][0] in own:
            return self.value(inner, self._up_to(box, axis, own.stop))
        before = range(held.starts[self.shard], own.start)
        after = range(own.stop, held.stops[self.shard])
        for turn in (0, -length, length):  # the rows of a `roll` come round the ends
            for rows, first in (before, 0), (after, len(before)):
                if box[axis][0] + turn in rows:
                    box = self._up_to(box, axis, rows.stop - turn)
                    moved = _moved(box[axis], turn - rows.start + first)
                    return self._input(number, with_length(box, axis, moved))
        raise AssertionError("a shard must hold the rows that it reads")


def _moved(rows: range, by: int) -> range:
    return range(rows.start + by, rows.stop + by, rows.step)
