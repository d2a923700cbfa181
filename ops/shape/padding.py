"""Extending axes with constants, with rows of the tensor itself, or with computed borders."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.core.devices.dtypes import FLOATS
from distkit.core.errors import warn
from distkit.core.layout.layouts import Layout, replicated, with_length
from distkit.core.layout.plans import Piece, Plan, full_box
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.broadcasting import split_for, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import either_order, in_order
from distkit.engine.toolkit.movement import move
from distkit.engine.toolkit.operands import as_tensor, cast, mesh_of
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import fresh, needs_grad
from distkit.ops.shape.axes import broadcast_to
from distkit.ops.shape.borders import STATISTICS, mirrored_oddly, ramps, statistics
from distkit.ops.shape.joining import concat, join_plan, joined_layout
from distkit.ops.slicing import sliced

Mode = Literal[
    "constant",
    "edge",
    "reflect",
    "symmetric",
    "wrap",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
    "empty",
]

Widths = tuple[tuple[int, ...], ...]  # before and after each axis

# The most periods that one plan adds at each end.
_LAPS = 8
# The most pieces in a plan that pads all axes at once.
_PIECES = 125


# For each periodic mode, the rows of one period.
_PERIODS = {
    "reflect": lambda n: [range(n), range(n - 2, 0, -1)],
    "symmetric": lambda n: [range(n), range(n - 1, -1, -1)],
    "wrap": lambda n: [range(n)],
}


# The one option that each mode takes.
_OPTIONS = {"constant": "constant_values", "edge": None, "wrap": None, "empty": None}
_OPTIONS |= dict.fromkeys(("reflect", "symmetric"), "reflect_type")
_OPTIONS |= {"linear_ramp": "end_values", **dict.fromkeys(STATISTICS, "stat_length")}


@op(method=True)
def pad(
    x: Operand,
    pad_width: Indices,
    mode: Mode = "constant",
    *,
    constant_values: Operand = None,
    end_values: Operand = None,
    stat_length: Indices = None,
    reflect_type: Literal["even", "odd"] | None = None,
) -> Tensor:
    """Extend the axes as `np.pad` does. Padding the split axis gives a balanced result.

    `mode` is any of NumPy's, with that mode's option. "empty" gives zeros. A function gets each
    line as a plain array, as in `apply_along_axis`.
    """
    x = as_tensor(x, mesh_of([x, constant_values]))
    widths = _widths(pad_width, x.ndim)
    options = {"constant_values": constant_values, "end_values": end_values}
    options |= {"stat_length": stat_length, "reflect_type": reflect_type}
    options = {name: value for name, value in options.items() if value is not None}
    if callable(mode):
        return _by_function(pad(x, pad_width), widths, mode, options)
    if mode not in _OPTIONS:
        raise ValueError(f"pad: mode={mode!r} is not one of {', '.join(_OPTIONS)}")
    if unknown := options.keys() - {_OPTIONS[mode]}:
        raise ValueError(f"pad: mode {mode!r} takes no {min(unknown)}; leave out one of the two")
    name = "constant" if mode == "empty" else mode
    setting: Any = next(iter(options.values()), None)
    settings, shape = _settings(x, name, setting), tuple(map(sum, zip(x.shape, *zip(*widths))))
    result = split_for(x, shape)
    is_plain = setting in (None, "even") if name in _PERIODS else not np.ndim(setting)
    if is_plain and not needs_grad(setting) and (plan := _plan(result._data.layout, name, widths)):
        constant = [spread(settings[0, 0], plan.sources[1])] if name == "constant" else []
        return in_order(move(plan, [result, *constant]), either_order(x), x)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            result = _pad_axis(result, axis, before, after, name, settings[axis])
    return in_order(fresh(result, x), either_order(x), x)


def with_last_length(x: Tensor, length: int) -> Tensor:
    """The last axis cut short, or filled up with zeros."""
    return x[..., :length] if length <= x.shape[-1] else pad(x, {-1: (0, length - x.shape[-1])})


@planned
def _plan(source: Layout, mode: str, widths: Widths) -> Plan | None:
    """One pass for several axes, if their borders are a few stretches of rows, or one constant."""
    if sum(map(any, widths)) < 2 or not source.size:
        return None
    sides = [_stretches(mode, length, *pair) for length, pair in zip(source.shape, widths)]
    if not all(sides) or math.prod(map(len, sides)) > _PIECES:
        return None
    target, pieces = source, []
    for axis, (length, pair) in enumerate(zip(source.shape, widths)):
        target = joined_layout([target], axis, length + sum(pair)) if any(pair) else target
    for stretches in itertools.product(*sides):
        taken, given = zip(*stretches)
        pieces.append(Piece(1, given, given) if None in taken else Piece(0, taken, given))
    if mode == "constant":
        return Plan((source, replicated(target.shape)), target, tuple(pieces))
    return Plan((source,), target, tuple(pieces), rereads=True)


def _stretches(mode: str, length: int, before: int, after: int) -> list[tuple[Any, range]]:
    """Rows of an axis, or None for a constant, with their places; none if they are many."""
    if mode == "constant":
        found: list[Any] = [(None, before), (range(length), length), (None, after)]
    else:
        mode = "symmetric" if mode == "edge" and max(before, after) <= 1 else mode
        if mode not in _PERIODS or max(before, after) >= length:
            return []
        found = [(r, len(r)) for r in _periodic(_PERIODS[mode](length), -before, length + after)]
    ends = itertools.accumulate(count for _, count in found)
    return [(rows, range(end - count, end)) for (rows, count), end in zip(found, ends) if count]


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        named = {normalize_axis_index(axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(named.get(axis, 0), 2) for axis in range(ndim)]
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must be integers, not {pad_width!r}")
    if np.any(widths < 0):
        raise ValueError(f"pad: pad_width cannot be negative: {pad_width!r}")
    return tuple(map(tuple, np.broadcast_to(widths, (ndim, 2)).tolist()))


def _settings(x: Tensor, mode: str, given: Any) -> Any:
    """The mode's option for each axis."""
    if mode == "constant":
        return _constants(x, as_tensor(x.dtype.type(0) if given is None else given, x.mesh))
    if mode in _PERIODS:
        return [given] * x.ndim
    pairs = np.broadcast_to(0 if given is None and mode == "linear_ramp" else given, (x.ndim, 2))
    # NumPy keeps the dtype of one pair, and reads several as Python numbers.
    return pairs if given is not None and np.size(given) <= 2 else pairs.tolist()


def _by_function(x: Tensor, widths: Widths, fill: Any, options: Any) -> Tensor:
    def filled(line: Any, axis: int) -> Any:
        fill(line := line.copy(), tuple(widths[axis]), axis, options)
        return line

    for axis in range(x.ndim if x.size else 0):
        x = dk.apply_along_axis(filled, axis, x, axis)
    return x


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str, setting: Any) -> Tensor:
    length = x.shape[axis]
    if mode != "constant" and not length:
        raise ValueError(f"pad: cannot extend the empty axis {axis} in mode {mode!r}")
    if mode in _PERIODS and length > 1:
        if setting == "odd":
            return mirrored_oddly(x, axis, before, after, mode == "symmetric")
        return _repeated(x, axis, before, after, _PERIODS[mode](length))
    if mode == "constant":
        ends = [setting[0], setting[1]]
    elif mode == "linear_ramp":
        ends = ramps(x, axis, (before, after), setting)
    elif mode in STATISTICS:
        ends = statistics(x, axis, mode, setting)
    else:
        ends = [_edge(x, axis, 0), _edge(x, axis, -1)]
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
        x = continued(x, axis, first, last, period)
        before, after = before - first, after - last
        period = [range(x.shape[axis] // size * size)]
    return x


def continued(
    x: Tensor, axis: int, before: int, after: int, period: list[range], target: Layout | None = None
) -> Tensor:
    """`x` with more rows at both ends of `axis`, which go round the rows of `period`."""
    rows = _periodic(period, -before, x.shape[axis] + after)
    plan = join_plan([x._data.layout], axis, ((0, stretch) for stretch in rows), target)
    return move(plan._replace(rereads=True), [x])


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


def _constants(x: Tensor, values: Tensor) -> Tensor:
    """The value before and after each axis, in `x`'s dtype."""
    if x.dtype.kind in "iu" and values.dtype != x.dtype:
        # A cast would make up an integer for NaN. NumPy checks one pair as it pads, and reads
        # several as Python numbers.
        ends = np.broadcast_to(values.numpy(), (x.ndim, 2)).tolist()
        if values.size <= 2:
            ends = [np.pad(np.empty(0, x.dtype), 1, constant_values=pair) for pair in ends]
        return as_tensor(np.array(ends, x.dtype).reshape(-1, 2), x.mesh)
    if values.dtype.kind == "c" and x.dtype.kind in FLOATS:
        warn("pad: the imaginary part of constant_values is lost", np.exceptions.ComplexWarning)
    return broadcast_to(cast(values, x.dtype), (x.ndim, 2))
