"""Weighted means, ranges and counts."""

from typing import Any

import numpy as np

from distkit.engine.storage.sharded import accumulator
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.elementwise.functions import select
from distkit.ops.reductions.reducing import reduction


def weights_for(x: Tensor, weights: Tensor, axis: Any) -> Tensor:
    """`weights`, which have `x`'s shape or that of its axes `axis`, ready to broadcast."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = checked_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of {x.shape}")
    others = tuple(i for i in range(x.ndim) if i not in axes)
    return weights.transpose(np.argsort(axes).tolist()).expand_dims(others)


@op
def average(
    x: Operand,
    axis: Ints | None = None,
    weights: Operand = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean with `weights`; with `returned`, a pair of it and the sum of the weights."""
    if weights is None:
        x = as_tensor(x)
        mean = x.mean(axis, keepdims=keepdims)
        scale = as_tensor(mean.dtype.type(reduction(x, axis, keepdims).count), x.mesh)
    else:
        x, weights = as_tensors(x, weights)
        dtype = np.result_type(x.dtype, weights.dtype, *["f8"] * (x.dtype.kind in "biu"))
        weights = cast(weights_for(x, weights, axis), accumulator(dtype))
        scale = weights.sum(axis, keepdims=keepdims)
        if (scale == 0).any():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = cast((x * weights).sum(axis, keepdims=keepdims) / scale, dtype)
        scale = cast(scale, dtype)
    # Choosing gives the sum of the weights the mean's shape and layout.
    return (mean, select(mean == mean, scale, scale)) if returned else mean


@op(out="reduction")
def ptp(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The greatest value less the least, over `axis` or all axes."""
    x = as_tensor(x)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


@op
def count_nonzero(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over `axis` or all axes."""
    return cast(as_tensor(x), np.dtype(bool)).sum(axis, keepdims=keepdims)
