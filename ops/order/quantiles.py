"""Exact medians and quantiles. Over the split axis the result is replicated, as a sum's is."""

from typing import Any

import numpy as np

from distkit.core.devices.dtypes import INEXACT, known_to_numpy
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.elementwise.functions import select
from distkit.ops.elementwise.ufuncs import floor, isnan, maximum, minimum
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.estimators import DISCRETE, Method, place_of
from distkit.ops.order.lines import each_line, gathered_if_small, is_cut, pooled
from distkit.ops.order.selecting import selected
from distkit.ops.order.sorting import argsort, sort, taken
from distkit.ops.reductions.masked import warn_where
from distkit.ops.reductions.summaries import weights_for
from distkit.ops.shape.axes import regrouped
from distkit.ops.shape.joining import concat, stack

_DOUBLE = np.dtype(np.float64)


def _select(lines: Tensor, ranks: Tensor) -> Tensor:
    if not is_cut(lines) or needs_grad(lines) or lines.dtype.kind == "c":
        return sort(lines).take_along_axis(ranks, -1)
    return as_tensor(selected(lines._data, ranks.numpy()), lines.mesh)


def _ranked(lines: Tensor, ranks: Tensor) -> Tensor:
    """The elements that a sort of each line would put at its `ranks`."""
    if is_cut(lines):
        lines = gathered_if_small(lines)
    if not is_cut(lines):
        return _select(lines, ranks)
    ranks = ranks.broadcast_to((*lines.shape[:-1], ranks.shape[-1]))
    return gathered(each_line(lines, _select, ranks)).reshape(ranks.shape)


def _neighbours(
    lines: Tensor, count: Tensor, low: Tensor, high: Tensor, omit_nan: bool
) -> tuple[Tensor, Tensor]:
    """The elements of ranks `low` and `high` among the first `count`; NaN if one counts."""
    ranks = maximum(minimum(concat([low, high], -1), count - 1), 0)
    found = _ranked(lines, cast(ranks, INDEX))
    if found.dtype.kind in INEXACT and not omit_nan:
        found = select(isnan(lines).any(-1, keepdims=True), found.dtype.type(np.nan), found)
    return found[..., : low.shape[-1]], found[..., low.shape[-1] :]


def _counts(lines: Tensor, omit_nan: bool) -> Tensor:
    """How many elements of each line count, along a last axis of length 1."""
    if not omit_nan or lines.dtype.kind not in INEXACT:
        return as_tensor(np.full((1,) * lines.ndim, lines.shape[-1]), lines.mesh)
    counts = (lines == lines).sum(-1, keepdims=True)
    warn_where(counts == 0, "All-NaN slice encountered")
    return counts


def _median(x: Any, axis: Any, keepdims: bool, omit_nan: bool) -> Tensor:
    x = as_tensor(x, borrow=True)
    axes = checked_axes(axis, x.ndim)
    lines = pooled(x, axes)
    if not lines.shape[-1]:
        return x.mean(axes, keepdims=keepdims)
    count = _counts(lines, omit_nan)
    low, high = _neighbours(lines, count, (count - 1) // 2, count // 2, omit_nan)
    # An odd count's middle element is not added to itself, which could overflow.
    pair = concat([low, high], -1)
    result = pair.mean(-1, where=(count % 2 == 0) | np.array([True, False]))
    return result.expand_dims(axes) if keepdims else result


def _interpolated(lines: Tensor, q: Tensor, method: str, omit_nan: bool, dtype: Any) -> Tensor:
    count = _counts(lines, omit_nan)
    # NumPy finds the place in `q`'s precision: a float32 0.7 of 10 is 7, not a little less.
    is_narrow = q.dtype.kind == "f" and lines.shape[-1] <= float(np.finfo(q.dtype).max)
    place = cast(place_of(method, count, q if is_narrow else cast(q, _DOUBLE)), _DOUBLE)
    below = floor(place.detach())
    above = below if method in DISCRETE else below + 1
    low, high = _neighbours(lines, count, below, above, omit_nan)
    if method in DISCRETE:
        return low.copy()
    low, high, part = cast(low, _DOUBLE), cast(high, _DOUBLE), place - below
    # From the nearer end, so that the ends are met exactly.
    gap = high - low
    return cast(select(part < 0.5, low + gap * part, high - gap * (1 - part)), dtype)


def _weighted(lines: Tensor, weights: Tensor, q: Tensor, omit_nan: bool) -> Tensor:
    """The first element at which the running sum of the weights reaches the share `q` of them."""
    if (weights < 0).any():
        raise ValueError("Weights must be non-negative.")
    order, count = argsort(lines), _counts(lines, omit_nan)
    weights = select(isnan(lines), 0, weights) if omit_nan else weights
    running = taken(weights, order, -1).cumsum(-1, _DOUBLE)
    totals = select(count > 0, running.max(-1, keepdims=True), 1)
    if not ((totals > 0) & (totals < np.inf)).all():
        raise ValueError("Weights included NaN, inf or were all zero.")
    shares = cast(running / totals, q.dtype if q.dtype.kind == "f" else _DOUBLE)
    ranks = stack([((shares < level) | (shares == 0)).sum(-1) for level in q.numpy()], -1)
    return _neighbours(lines, count, ranks, ranks, omit_nan)[0].copy()


def _result_dtype(name: str, x: Tensor, q: Any, method: str, weights: Any) -> np.dtype:
    """NumPy's dtype; and its errors, on every rank."""
    levels = q.numpy() if type(q) is Tensor else q
    levels = levels.astype(known_to_numpy(levels.dtype)) if hasattr(levels, "astype") else levels
    options: Any = {"method": method, "weights": None if weights is None else np.ones(1)}
    own = known_to_numpy(x.dtype)
    found = np.asarray(getattr(np, name)(np.ones(1, own), levels, **options)).dtype
    return x.dtype if found == own else found


def _quantile(
    name: str, x: Any, q: Any, axis: Any, method: str, keepdims: bool, weights: Any
) -> Tensor:
    x, levels = as_tensors(x, q)
    dtype, axes = _result_dtype(name, x, q, method, weights), checked_axes(axis, x.ndim)
    shape, omit_nan = levels.shape, name.startswith("nan")
    levels = cast(gathered(levels).ravel(), known_to_numpy(levels.dtype))
    levels = levels / 100 if name.endswith("percentile") else levels
    if method == "linear" and levels.dtype.kind != "f":
        method = "lower"  # 0 and 1 name elements, which arithmetic would round or turn to NaN
    if weights is not None:
        weights = weights_for(x, as_tensor(weights, x.mesh).detach(), axis)
        layout = broadcast_layout([x._data.layout, weights._data.layout])
        x, weights = spread(x, layout), pooled(spread(weights, layout), axes)
    lines = pooled(x, axes)
    if not lines.shape[-1]:
        if not omit_nan:
            raise IndexError(f"{name}: axes {axes} of shape {x.shape} hold no elements")
        result = lines.mean(-1, keepdims=True).broadcast_to((*lines.shape[:-1], levels.size))
    elif weights is None:
        result = _interpolated(lines, levels, method, omit_nan, dtype)
    else:
        result = _weighted(lines, weights, levels, omit_nan)
    result = result.moveaxis(-1, 0)
    result = result.expand_dims([axis + 1 for axis in axes]) if keepdims else result
    if result.split == 0:  # very many levels, which `distkit.numpy` has split
        return result.reshape((*shape, *result.shape[1:]))
    split = None if result.split is None else result.split - 1 + len(shape)
    return regrouped(result, (*shape, *result.shape[1:]), split)


@op(method=True, out="unsafe")
def median(
    x: Operand, axis: Ints | None = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The middle value over `axis`, or all axes; the mean of the two if their count is even."""
    return _median(x, axis, keepdims, omit_nan=False)


@op(out="unsafe")
def nanmedian(
    x: Operand, axis: Ints | None = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The median of what is not NaN."""
    return _median(x, axis, keepdims, omit_nan=True)


@op(method=True, out="unsafe")
def quantile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    overwrite_input: bool = False,
    method: Method = "linear",
    keepdims: bool = False,
    weights: Operand = None,
) -> Tensor:
    """The quantiles `q`, from 0 to 1, over `axis` or all axes. The axes of `q` come first.

    `method` is one of NumPy's thirteen. `weights` need the method "inverted_cdf".
    """
    return _quantile("quantile", x, q, axis, method, keepdims, weights)


@op(out="unsafe")
def percentile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    overwrite_input: bool = False,
    method: Method = "linear",
    keepdims: bool = False,
    weights: Operand = None,
) -> Tensor:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims, weights)


@op(out="unsafe")
def nanquantile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    overwrite_input: bool = False,
    method: Method = "linear",
    keepdims: bool = False,
    weights: Operand = None,
) -> Tensor:
    """The quantiles of what is not NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims, weights)


@op(out="unsafe")
def nanpercentile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    overwrite_input: bool = False,
    method: Method = "linear",
    keepdims: bool = False,
    weights: Operand = None,
) -> Tensor:
    """The percentiles of what is not NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims, weights)
