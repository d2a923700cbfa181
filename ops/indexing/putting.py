"""NumPy's functions that write to a tensor. Each is an assignment by index."""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, Indices, Operand
from distkit.engine.toolkit.broadcasting import check_broadcast
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast, lend
from distkit.ops.creation import places_along
from distkit.ops.elementwise.functions import clip, where
from distkit.ops.indexing.flat import as_index, unravel_index
from distkit.ops.indexing.points import INDEX, check_bounds
from distkit.ops.shape.repeating import resize
from distkit.ops.shape.reshaping import ravel, reshape
from distkit.ops.splitting import split_data

_BOOL = np.dtype(bool)
_choose = where  # `copyto` has a parameter of this name


def _check_target(name: str, x: Any) -> None:
    if type(x) is not Tensor:
        raise TypeError(
            f"{name}: can write only to a tensor, not to {type(x).__name__}; to fill an array "
            "from a tensor, pass x.numpy()"
        )


def _values_for(x: Tensor, values: Any) -> Tensor:
    return as_tensor(cast(lend(values, x.mesh, x.dtype), x.dtype))


@op(method=True)
def fill(x: Tensor, value: Operand) -> None:
    """Set every element of `x` to the number `value`."""
    if np.ndim(value):
        raise ValueError(f"fill: value must be one number, not of shape {np.shape(value)}")
    x[...] = value


@op
def copyto(dst: Tensor, src: Operand, casting: Casting = "same_kind", where: Any = True) -> None:
    """Write `src`, which broadcasts, to `dst` where `where` holds. `dst` keeps its layout."""
    _check_target("copyto", dst)
    if type(src) in (int, float, complex):
        np.copyto(number := np.empty((), dst.dtype), src, casting)
        src = number
    src = lend(src, dst.mesh)
    if not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"copyto: cannot cast {src.dtype} to {dst.dtype} by rule {casting!r}")
    if where is not True:
        mask = as_tensor(lend(where, dst.mesh, _BOOL))
        if mask.dtype != bool:
            raise TypeError(f"copyto: where must be boolean, not {mask.dtype}")
        check_broadcast("copyto", mask.shape, dst.shape)
        src = _choose(mask, _values_for(dst, src), dst)
    dst[...] = src


def _mask_for(name: str, x: Tensor, mask: Any) -> Tensor:
    _check_target(name, x)
    mask = cast(as_tensor(mask, x.mesh), _BOOL)
    if mask.size != x.size:
        raise ValueError(f"{name}: the mask has {mask.size} elements, and the tensor {x.size}")
    return reshape(mask, x.shape)


def _cycled(values: Tensor, x: Tensor, length: int) -> Tensor:
    """`values` repeated to a vector of `length`, which is split if `x` is."""
    if values.size == 1:
        return reshape(values, ())
    if x.split is not None and values.split is None and values.size < length:
        values = split_data(ravel(values), x._data.layout.num_shards)
    return resize(values, length)


@op
def putmask(x: Tensor, mask: Operand, values: Operand) -> None:
    """Where `mask` holds, write the element at that place of `values`, repeated to `x`'s size."""
    mask, values = _mask_for("putmask", x, mask), _values_for(x, values)
    if values.size:
        values = values if values.shape == x.shape else _cycled(values, x, x.size)
        x[...] = where(mask, reshape(values, x.shape) if values.ndim else values, x)


@op
def place(x: Tensor, mask: Operand, values: Operand) -> None:
    """Write `values`, repeated if need be, one by one to the places where `mask` holds."""
    mask, values = _mask_for("place", x, mask), _values_for(x, values)
    count = int(mask.sum())
    if count and not values.size:
        raise ValueError("place: there are places to fill, but no values")
    x[mask] = _cycled(values, x, count)


@op(method=True)
def put(
    x: Tensor, indices: Indices, values: Operand, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> None:
    """Write `values`, repeated if need be, at `indices` of the flattened `x`; see `take`."""
    _check_target("put", x)
    index, values = ravel(as_tensor(lend(indices, x.mesh, INDEX))), _values_for(x, values)
    index = as_index("put", index)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"put: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or not x.size:
        check_bounds(index, 0, x.size)
    if index.size and values.size:
        index = clip(index, 0, x.size - 1) if mode == "clip" else index % x.size
        values = _cycled(values, index, index.size)
        x[unravel_index(index, x.shape) if x.ndim else ...] = (
            values if x.ndim else ravel(values)[-1]
        )


@op
def put_along_axis(x: Tensor, indices: Indices, values: Operand, axis: int | None) -> None:
    """Write `values` to the places that `take_along_axis` reads."""
    _check_target("put_along_axis", x)
    index = as_tensor(indices, x.mesh)
    if index.dtype.kind not in "iu":
        raise IndexError(f"put_along_axis: indices must be integers, not {index.dtype}")
    if index.ndim != (1 if axis is None else x.ndim):
        raise ValueError(f"put_along_axis: indices have {index.ndim} axes, the tensor {x.ndim}")
    if axis is None:
        put(x, index, _values_for(x, values).broadcast_to(index.shape))
        return
    axis = normalize_axis_index(axis, x.ndim, "put_along_axis")
    x[tuple(index if i == axis else places_along(x, i) for i in range(x.ndim))] = values


@op
def fill_diagonal(x: Tensor, val: Operand, wrap: bool = False) -> None:
    """Write `val` to the main diagonal. With `wrap` it starts again in a tall matrix."""
    _check_target("fill_diagonal", x)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix or equal axes, not shape {x.shape}")
    width = x.shape[1]
    step = sum(width**power for power in range(x.ndim))
    end = x.size if wrap else min(x.size, width**x.ndim)
    put(x, np.arange(0, end, step), val)
