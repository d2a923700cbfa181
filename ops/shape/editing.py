"""Inserting and deleting rows. Editing the split axis gives a balanced result."""

from typing import Any, Literal

import numpy as np

from distkit.core.layout.layouts import with_length
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast, lend, mesh_of
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.creation import ones_like, positions, zeros_like
from distkit.ops.indexing.parsing import out_of_bounds
from distkit.ops.indexing.points import INDEX, true_positions
from distkit.ops.indexing.taking import take
from distkit.ops.shape.axes import broadcast_to, moveaxis, with_ndim
from distkit.ops.shape.joining import concat
from distkit.ops.shape.reshaping import axis_or_flat, ravel


def _at(axis: int, rows: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (rows,)


def _all_rows_but(rows: Any, x: Tensor, axis: int) -> Tensor:
    """A mask for `axis` of `x`, which is split if that axis is."""
    mask = ones_like(positions(x, axis), bool)
    mask[rows] = False
    return mask


def _index(obj: Any, x: Tensor) -> Tensor:
    index = as_tensor(obj, x.mesh)
    return index if index.size or hasattr(obj, "dtype") else cast(index, INDEX)


@op
def delete(x: Operand, obj: Indices, axis: int | None = None) -> Tensor:
    """`x` without the rows along `axis` that `obj` names: an index, indices, a slice or a mask.

    `x` is flattened unless `axis` is given.
    """
    x, axis = axis_or_flat("delete", as_tensor(x, mesh_of([x, obj])), axis)
    length = x.shape[axis]
    if isinstance(obj, slice):
        rows = range(length)[obj]
        if rows.step == 1:
            return _replaced(x, axis, rows.start, rows.start + len(rows))
    else:
        obj = _index(obj, x)
        if obj.dtype == bool and obj.shape != (length,):
            raise ValueError(f"delete: a mask of shape {obj.shape} does not fit {length} rows")
        if obj.size == 1 and obj.dtype.kind in "iu":
            if not -length <= (row := obj.item()) < length:
                raise out_of_bounds(row, axis, length)
            return _replaced(x, axis, row % length, row % length + 1)
    return snapshot(x[_at(axis, _all_rows_but(obj, x, axis))])


def _replaced(x: Tensor, axis: int, start: int, stop: int, *new: Tensor) -> Tensor:
    return concat([x[_at(axis, slice(start))], *new, x[_at(axis, slice(stop, None))]], axis)


@op
def insert(x: Operand, obj: Indices, values: Operand, axis: int | None = None) -> Tensor:
    """`x` with `values` before the rows along `axis` that `obj` names, as for `delete`."""
    x, axis = axis_or_flat("insert", as_tensor(x, mesh_of([x, obj, values])), axis)
    index = _places(obj, x, axis)
    values = as_tensor(cast(lend(values, x.mesh, x.dtype), x.dtype))
    if index.size == 1:
        values = with_ndim(values, x.ndim)
        values = values if index.ndim else moveaxis(values, 0, axis)
        new = broadcast_to(values, with_length(x.shape, axis, values.shape[axis]))
        return _replaced(x, axis, index.item(), index.item(), new)
    # Each new row lies further on by the number of new rows before it.
    index = index + index.argsort(stable=True).argsort()
    result = zeros_like(x, shape=with_length(x.shape, axis, x.shape[axis] + index.size))
    result[_at(axis, index)] = values
    result[_at(axis, _all_rows_but(index, result, axis))] = x
    return result


def _places(obj: Any, x: Tensor, axis: int) -> Tensor:
    """Where to insert, as indices from 0 to the axis's length."""
    length = x.shape[axis]
    index = _index(np.arange(*obj.indices(length)) if isinstance(obj, slice) else obj, x)
    if index.ndim > 1 or (index.dtype == bool and not index.ndim):
        raise ValueError(f"insert: obj must be an index or a list, not of shape {index.shape}")
    if index.dtype == bool:
        (index,) = true_positions(index)
    if index.dtype.kind not in "iu":
        raise TypeError(f"insert: indices must be integers, not {index.dtype}")
    for end in (index.min().item(), index.max().item()) if index.size else ():
        if abs(end) > length:
            raise out_of_bounds(end, axis, length)
    index = cast(index, INDEX)
    return index + (index < 0) * length


@op(out="unsafe")
def compress(condition: Operand, x: Operand, axis: int | None = None) -> Tensor:
    """The rows along `axis`, or elements of the flattened `x`, at which `condition` holds."""
    x, axis = axis_or_flat("compress", as_tensor(x, mesh_of([x, condition])), axis)
    condition = as_tensor(condition, x.mesh)
    if condition.ndim != 1:
        raise ValueError(f"compress: condition must be a vector, not of shape {condition.shape}")
    (rows,) = true_positions(cast(condition, np.dtype(bool)))
    return take(x, rows if x.split in (None, axis) else rows.gather(), axis)


@op
def extract(condition: Operand, x: Operand) -> Tensor:
    """The elements of `x` at which `condition` holds, both flattened."""
    return compress(ravel(as_tensor(condition, mesh_of([condition, x]))), x)


@op(view=True)
def trim_zeros(
    x: Operand, trim: Literal["f", "b", "fb", "bf"] = "fb", axis: Ints | None = None
) -> Tensor:
    """`x` without the rows of zeros at the front ("f") and back ("b") of `axis`, or of all."""
    x, ends = as_tensor(x), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', not {trim!r}")
    is_set, box = x != 0, [slice(None)] * x.ndim
    for own in checked_axes(axis, x.ndim):
        (rows,) = true_positions(is_set.any(tuple(set(range(x.ndim)) - {own})))
        first, last = (rows[0].item(), rows[-1].item()) if rows.size else (x.shape[own], -1)
        box[own] = slice(first if "f" in ends else None, last + 1 if "b" in ends else None)
    return x[(*box, ...)]
