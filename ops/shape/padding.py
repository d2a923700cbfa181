"""Extending axes with constants, or with rows of the tensor itself."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.dtypes import FLOATS
from distkit.core.errors import warn
from distkit.core.layout.layouts import Layout, with_length
from distkit.core.layout.plans import full_box
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import move
from distkit.engine.toolkit.operands import as_tensor, cast, mesh_of
from distkit.engine.toolkit.recording import fresh
from distkit.ops.shape.axes import broadcast_to
from distkit.ops.shape.joining import concat, join_plan
from distkit.ops.slicing import sliced

Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]

# The most periods that one plan adds at each end.
_LAPS = 8


# For each periodic mode, the rows of one period.
_PERIODS = {
    "reflect": lambda n: [range(n), range(n - 2, 0, -1)],
    "symmetric": lambda n: [range(n), range(n - 1, -1, -1)],
    "wrap": lambda n: [range(n)],
}


@op(method=True)
def pad(
    x: Operand, pad_width: Indices, mode: Mode = "constant", *, constant_values: Operand = None
) -> Tensor:
    """Extend the axes as `np.pad` does. Padding the split axis gives a balanced result.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap". Only the first takes
    `constant_values`, which are 0 unless given.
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
    if constant_values is not None and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no constant_values; leave out one of the two")
    given = x.dtype.type(0) if constant_values is None else constant_values
    constants = _constants(x, as_tensor(given, x.mesh))
    result = x
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if before or after:
            result = _pad_axis(result, axis, before, after, mode, constants[axis])
    return fresh(result, x)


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
