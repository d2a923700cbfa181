"""Ops that build a tensor from stretches of others along one axis: concat, stack, roll, pad."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distkit.errors import warn
from distkit.layout.layouts import Layout, balanced, replicated, with_length
from distkit.layout.plans import Piece, Plan, full_box
from distkit.ops.core.base import as_tensor, cast, lend, mesh_of, move, relayout
from distkit.ops.core.calls import collective
from distkit.ops.interop.export import refuse_hidden_gather
from distkit.ops.shape.axes import broadcast_to, expand_dims, fresh
from distkit.ops.shape.reshaping import ravel, reshape
from distkit.ops.slicing import sliced
from distkit.tensors import Tensor

Stretch = tuple[int, range]  # a source's number, and rows of it


def joined_layout(sources: Sequence[Layout], axis: int, length: int) -> Layout:
    """That of the first split source; balanced if `axis` is its split axis."""
    shape = with_length(sources[0].shape, axis, length)
    first = next((layout for layout in sources if layout.split is not None), None)
    if first is None:
        return replicated(shape)
    if first.split == axis:
        return balanced(shape, axis, first.num_shards)
    return first.reshaped(shape, first.split)


def join_plan(
    sources: Sequence[Layout], axis: int, stretches: Iterable[Stretch], target: Layout | None = None
) -> Plan:
    """The plan that lays `stretches` end to end along `axis`."""
    box, pieces, length = full_box(sources[0].shape), [], 0
    for source, rows in stretches:
        place = range(length, length + len(rows))
        pieces.append(Piece(source, with_length(box, axis, rows), with_length(box, axis, place)))
        length = place.stop
    return Plan(tuple(sources), target or joined_layout(sources, axis, length), tuple(pieces))


def _operands(op: str, tensors: Any) -> list[Tensor]:
    if type(tensors) is Tensor:
        raise TypeError(
            f"{op} takes a list of tensors. {refuse_hidden_gather('Joining one tensor')}"
        )
    given = list(tensors)
    mesh = mesh_of(given)
    operands = [lend(x, mesh) for x in given]
    if not operands:
        raise ValueError(f"{op}: need at least one tensor")
    return operands


@collective
def concat(tensors: Any, axis: int | None = 0) -> Tensor:
    """Join tensors and arrays of any layouts along an existing axis.

    The result is split like the first split operand, and balanced if that is along `axis`.
    """
    operands = _operands("concat", tensors)
    if axis is None:
        operands, axis = [ravel(as_tensor(x)) for x in operands], 0
    if not operands[0].ndim:
        raise ValueError("concat: zero-dimensional tensors cannot be concatenated; use stack")
    axis = normalize_axis_index(axis, operands[0].ndim, "concat")
    if len({(x.ndim, with_length(x.shape, axis, 0)) for x in operands}) > 1:
        shapes = list(dict.fromkeys(x.shape for x in operands))
        raise ValueError(f"concat: shapes must be equal apart from axis {axis}, not {shapes}")
    dtype = np.result_type(*dict.fromkeys(x.dtype for x in operands))
    stretches = [(i, range(x.shape[axis])) for i, x in enumerate(operands)]
    plan = join_plan([x._data.layout for x in operands], axis, stretches)
    return move(plan, [cast(x, dtype) for x in operands])


@collective
def stack(tensors: Any, axis: int = 0) -> Tensor:
    """Join tensors and arrays of one shape along a new axis, split like the first split one."""
    operands = _operands("stack", tensors)
    shapes = list(dict.fromkeys(x.shape for x in operands))
    if len(shapes) > 1:
        raise ValueError(f"stack: all tensors must have the same shape, not {shapes}")
    axis = normalize_axis_index(axis, operands[0].ndim + 1, "stack")
    return concat([_with_axis(x, axis) for x in operands], axis)


def _with_axis(x: Tensor, axis: int) -> Any:
    if x._data.is_lent:
        return x._data.blocks[0][(slice(None),) * axis + (None, ...)]
    return expand_dims(x, axis)


@collective
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """Shift elements along `axis`, or of the flattened tensor, wrapping round. Keeps the layout."""
    x = as_tensor(x)
    if np.ndim(shift) > 1:
        raise ValueError(f"roll: shift must be a number or a list, not of shape {np.shape(shift)}")
    if axis is None:
        return fresh(relayout(reshape(roll(ravel(x), shift, 0), x.shape), x._data.layout), x)
    totals = [0] * x.ndim
    for by, along in np.broadcast(shift, normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)):
        totals[along] += int(by)
    result, layout = x, x._data.layout
    for along, (total, length) in enumerate(zip(totals, x.shape)):
        if length and (cut := -total % length):
            stretches = [(0, range(cut, length)), (0, range(cut))]
            result = move(join_plan([layout], along, stretches, layout), [result])
    return fresh(result, x)


@collective
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """Extend the axes as `np.pad` does. Padding the split axis gives a balanced result.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    x = as_tensor(x, mesh_of([x, constant_values]))
    if mode not in ("constant", "edge", *_PERIODS):
        raise ValueError(f"pad: mode={mode!r} is not one of constant, edge, {', '.join(_PERIODS)}")
    if isinstance(pad_width, dict):
        named = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(named.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must be integers, not {pad_width!r}")
    if np.any(widths < 0):
        raise ValueError(f"pad: pad_width cannot be negative: {pad_width!r}")
    constants = _constants(x, as_tensor(constant_values, x.mesh), mode)
    result = x
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if before or after:
            result = _pad_axis(result, axis, before, after, mode, constants[axis])
    return fresh(result, x)


def _constants(x: Tensor, values: Tensor, mode: str) -> Tensor:
    """The value before and after each axis, in `x`'s dtype."""
    if mode != "constant":
        if values.numpy().any():
            warn(f"pad: mode {mode!r} ignores constant_values; leave out one of the two")
        return broadcast_to(as_tensor(x.dtype.type(0), x.mesh), (x.ndim, 2))
    if x.dtype.kind in "iu" and values.dtype != x.dtype:
        # A cast would make up an integer for NaN. NumPy checks one pair as it pads, and reads
        # several as Python numbers.
        ends = np.broadcast_to(values.numpy(), (x.ndim, 2)).tolist()
        if values.size <= 2:
            ends = [np.pad(np.empty(0, x.dtype), 1, constant_values=pair) for pair in ends]
        return as_tensor(np.array(ends, x.dtype).reshape(-1, 2), x.mesh)
    if values.dtype.kind == "c" and x.dtype.kind == "f":
        warn("pad: the imaginary part of constant_values is lost", np.exceptions.ComplexWarning)
    return broadcast_to(cast(values, x.dtype), (x.ndim, 2))


# The most periods that one plan adds at each end.
_LAPS = 8
# For each periodic mode, the rows of one period.
_PERIODS = {
    "reflect": lambda n: [range(n), range(n - 2, 0, -1)],
    "symmetric": lambda n: [range(n), range(n - 1, -1, -1)],
    "wrap": lambda n: [range(n)],
}


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str, fill: Tensor) -> Tensor:
    length = x.shape[axis]
    if mode != "constant" and not length:
        raise ValueError(f"pad: cannot extend the empty axis {axis} in mode {mode!r}")
    if mode in _PERIODS and length > 1:
        return _repeated(x, axis, before, after, _PERIODS[mode](length))
    ends = (fill[0], fill[1]) if mode == "constant" else (_edge(x, axis, 0), _edge(x, axis, -1))
    first, last = (
        broadcast_to(end, with_length(x.shape, axis, width))
        for end, width in zip(ends, (before, after))
    )
    return concat([first, x, last], axis)


def _repeated(x: Tensor, axis: int, before: int, after: int, period: list[range]) -> Tensor:
    """`x` continued periodically. A plan has a piece per period, so a wide pad grows in rounds."""
    size = sum(map(len, period))
    while before or after:
        reach = _LAPS * sum(map(len, period))
        first, last = min(before, reach), min(after, reach)
        rows = _periodic(period, -first, x.shape[axis] + last)
        plan = join_plan([x._data.layout], axis, ((0, stretch) for stretch in rows))
        x = move(plan._replace(rereads=True), [x])
        before, after = before - first, after - last
        period = [range(x.shape[axis] // size * size)]
    return x


def _edge(x: Tensor, axis: int, end: int) -> Tensor:
    row = range(x.shape[axis])[end]
    return sliced(x, with_length(full_box(x.shape), axis, range(row, row + 1)), x.split == axis)


def _periodic(period: list[range], start: int, stop: int) -> Iterator[range]:
    """Positions `start` to `stop` of the endless repetition of `period`, as stretches."""
    position = start - start % sum(map(len, period))
    while position < stop:
        for rows in period:
            yield rows[max(start - position, 0) : max(stop - position, 0)]
            position += len(rows)
