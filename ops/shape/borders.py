"""The borders that `pad` computes from a tensor's values: statistics, ramps and odd reflections."""

from typing import Any

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import cast
from distkit.ops.shape.joining import concat
from distkit.ops.slicing import rows_of

STATISTICS: dict[str, str] = {
    "maximum": "max",
    "minimum": "min",
    "mean": "mean",
    "median": "median",
}


def statistics(x: Tensor, axis: int, mode: str, lengths: Any) -> list[Tensor]:
    """The statistic of the first and of the last rows; a length of None means all."""
    size = x.shape[axis]
    first, last = (size if n is None else min(round(n), size) for n in lengths)
    if min(first, last) < (mode in ("maximum", "minimum")):
        raise ValueError(f"pad: stat_length={min(first, last)} leaves no value to pad with")

    def of(start: int, stop: int) -> Tensor:
        value = getattr(dk, STATISTICS[mode])(rows_of(x, axis, start, stop), axis, keepdims=True)
        return cast(value.round() if x.dtype.kind in "iu" else value, x.dtype)

    before = of(0, first)
    return [before, before if first == last == size else of(size - last, size)]


def ramps(x: Tensor, axis: int, widths: tuple[int, int], ends: Any) -> list[Tensor]:
    """From each end value to the edge."""
    before, after = (
        dk.linspace(end, x[(slice(None),) * axis + (edge,)], width, False, x.dtype, axis=axis)
        for end, edge, width in zip(ends, (0, -1), widths)
    )
    return [before, dk.flip(after, axis)]


def mirrored_oddly(x: Tensor, axis: int, before: int, after: int, with_edge: bool) -> Tensor:
    """Reflected through the edge's value. An end that is still growing takes whole periods."""
    skip = 0 if with_edge else 1
    period = x.shape[axis] - skip
    while before or after:
        size = x.shape[axis]
        reach = (size - skip) // period * period
        first, last = min(before, reach), min(after, reach)
        head = dk.flip(rows_of(x, axis, skip, skip + first), axis)
        tail = dk.flip(rows_of(x, axis, size - skip - last, size - skip), axis)
        head, tail = 2 * rows_of(x, axis, 0, 1) - head, 2 * rows_of(x, axis, size - 1, size) - tail
        x = concat([cast(head, x.dtype), x, cast(tail, x.dtype)], axis)
        before, after = before - first, after - last
    return x
