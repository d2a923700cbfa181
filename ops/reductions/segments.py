"""A ufunc's `reduceat`, and `apply_over_axes`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.indexing.points import INDEX
from distkit.ops.reductions.scattering import apply_at


def reduce_segments(name: str, x: Tensor, starts: Tensor, axis: int) -> Tensor:
    """Each segment's first row, into which the ufunc `name` takes the later ones in order."""
    length = x.shape[axis]
    if starts.ndim != 1:
        raise ValueError(f"{name}.reduceat: indices must have one axis, not shape {starts.shape}")
    if starts.size and starts.dtype.kind not in "biu":
        raise TypeError(f"{name}.reduceat: indices must be integers, not {starts.dtype}")
    starts, x = cast(starts, INDEX), x.moveaxis(axis, 0)
    if ((starts < 0) | (starts >= length)).any():
        raise IndexError(f"{name}.reduceat: an index is out of bounds for length {length}")
    result = x[starts]
    if starts.size:
        segments, rows = _later_rows(starts, x)
        apply_at(name, result, segments, x[rows])
    return result.moveaxis(0, axis)


def _later_rows(starts: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """For every row after a segment's first: the segment, and the row. Segments may overlap."""
    counts = dk.maximum(dk.diff(starts, append=len(x)) - 1, 0)
    ends = counts.cumsum()
    places = dk.arange(ends[-1].item(), split=0 if x.split == 0 else None, device=x.mesh)
    segments = dk.searchsorted(ends, places, side="right")
    return segments, places + (starts + 1 + counts - ends)[segments]


@op(step=False)
def apply_over_axes(func: Callable[..., Any], x: Operand, axes: Ints) -> Tensor:
    """`func(x, axis)` for each of `axes` in turn. A dropped axis comes back with length 1."""
    x = snapshot(as_tensor(x))
    for axis in np.atleast_1d(axes).tolist():
        axis = normalize_axis_index(axis, x.ndim, "apply_over_axes")
        result = as_tensor(func(x, axis), x.mesh)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: func turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else result.expand_dims(axis)
    return x
