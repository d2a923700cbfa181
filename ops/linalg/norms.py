"""Norms of vectors and matrices, and condition numbers."""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.elementwise.functions import select
from distkit.ops.linalg.stacks import matrices, squares

Axes = tuple[int, ...]


def _floating(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind in "fc" else cast(x, np.dtype(np.float64))


def _largest(sizes: Tensor, axes: Axes) -> Tensor:
    """The largest of no sizes is 0, which is their sum."""
    return sizes.max(axes) if all(sizes.shape[axis] for axis in axes) else sizes.sum(axes)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, whose slope at 0 counts as 0, as in PyTorch's norms."""
    if not needs_grad(x) or exponent < 0:
        return x**exponent
    return dk.where(x == 0, 0, dk.where(x == 0, 1, x) ** exponent)


def _of_vectors(x: Tensor, order: Any, axes: Axes) -> Tensor:
    if isinstance(order, str):
        raise ValueError(f"norm: {order!r} is not an order for vectors")
    if order is None or order == 2:
        squared = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        return _power(squared.sum(axes), 0.5)
    sizes, order = abs(x), float(order)
    if math.isinf(order):
        return _largest(sizes, axes) if order > 0 else sizes.min(axes)
    if order in (0, 1):
        return (sizes if order else sizes != 0).sum(axes, dtype=sizes.dtype)
    return _power(_power(sizes, order).sum(axes), 1 / order)


def _of_matrices(x: Tensor, order: Any, axes: Axes) -> Tensor:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes)
    x = x.moveaxis(axes, (-2, -1))
    if order in ("nuc", 2, -2):
        sizes = dk.linalg.svdvals(x)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = abs(x).sum(-2 if abs(order) == 1 else -1)
    else:
        raise ValueError(f"norm: {order!r} is not an order for matrices")
    if order == "nuc":
        return sizes.sum(-1)
    return _largest(sizes, (-1,)) if order > 0 else sizes.min(-1)


@op(namespace="linalg")
def vector_norm(
    x: Operand, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm of order `ord` over any axes, or over all."""
    x = _floating(x)
    axes = checked_axes(axis, x.ndim)
    result = _of_vectors(x, ord, axes)
    return result.expand_dims(axes) if keepdims else result


@op(namespace="linalg")
def matrix_norm(x: Operand, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norm of each matrix: "fro", "nuc", or plus or minus 1, 2 or infinity."""
    return norm(x, ord, (-2, -1), keepdims)


@op(namespace="linalg")
def norm(
    x: Operand, ord: float | str | None = None, axis: Ints | None = None, keepdims: bool = False
) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two; by default, of all elements."""
    x = _floating(x)
    axes = checked_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _of_vectors(x, ord, axes)
    elif len(axes) == 2:
        result = _of_matrices(x, ord, axes)
    else:
        raise ValueError(f"norm: needs one or two axes, not {len(axes)}; see vector_norm")
    return result.expand_dims(axes) if keepdims else result


@op(namespace="linalg")
def cond(x: Operand, p: float | str | None = None) -> Tensor:
    """The condition number of each matrix in the norm `p`; infinite if the matrix is singular."""
    x = matrices("cond", x)
    if not math.prod(x.shape[-2:]):
        raise LinAlgError(f"cond: not defined for empty matrices, as in shape {x.shape}")
    if p is None or p in (2, -2):
        s = dk.linalg.svdvals(x)
        top, bottom = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        return select(bottom == 0, math.inf, top / dk.where(bottom == 0, 1, bottom))
    x = squares("cond", x)
    singular = dk.linalg.slogdet(x.detach()).sign == 0
    x = dk.where(singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x)
    ratio = matrix_norm(x, ord=p) * matrix_norm(dk.linalg.inv(x), ord=p)
    return select(singular, math.inf, ratio)
