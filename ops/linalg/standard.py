"""Products as `numpy.linalg` and the Array API spell them: on the last axes, and more strictly."""

from itertools import pairwise
from typing import Any

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Indices, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensors
from distkit.engine.toolkit.results import delivered


@op(namespace="linalg", view=True)
def diagonal(x: Operand, *, offset: int = 0) -> Tensor:
    """`diagonal` of the last two axes."""
    return dk.diagonal(x, offset, -2, -1)


@op(namespace="linalg")
def trace(x: Operand, *, offset: int = 0, dtype: DType = None) -> Tensor:
    """`trace` of the last two axes."""
    return dk.trace(x, offset, -2, -1, dtype)


@op(namespace="linalg")
def cross(x1: Operand, x2: Operand, *, axis: int = -1) -> Tensor:
    """`cross`, for vectors with 3 components only."""
    a, b = as_tensors(x1, x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"cross: axis {axis} of {a.shape} and {b.shape} must have length 3")
    return dk.cross(a, b, axis=axis)


@op(namespace="linalg")
def outer(x1: Operand, x2: Operand) -> Tensor:
    """`outer`, for vectors only."""
    a, b = as_tensors(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: both must have one axis, not shapes {a.shape} and {b.shape}")
    return dk.outer(a, b)


@op(namespace="linalg")
def matmul(x1: Operand, x2: Operand) -> Tensor:
    """The same as `dk.matmul`."""
    return dk.matmul(x1, x2)


@op(namespace="linalg")
def tensordot(x1: Operand, x2: Operand, *, axes: Indices = 2) -> Tensor:
    """The same as `dk.tensordot`."""
    return dk.tensordot(x1, x2, axes)


@op(namespace="linalg")
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Tensor:
    """The same as `dk.vecdot`."""
    return dk.vecdot(x1, x2, axis=axis)


@op(namespace="linalg", view=True)
def matrix_transpose(x: Operand) -> Tensor:
    """The same as `dk.matrix_transpose`."""
    return dk.matrix_transpose(x)


@op(namespace="linalg", step=False)
def multi_dot(arrays: Any, *, out: Tensor | None = None) -> Tensor:
    """The product of a chain of matrices, in a cheap order. Either end may be a vector."""
    chain = as_tensors(*arrays)
    if len(chain) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {len(chain)}")
    if len(chain) == 2:
        return delivered("multi_dot", dk.dot(*chain), out)
    labels = [[i, i + 1] for i in range(len(chain))]
    labels[0], labels[-1] = labels[0][-chain[0].ndim :], labels[-1][: chain[-1].ndim]
    fits = all(a.shape[-1:] == b.shape[:1] for a, b in pairwise(chain))
    if not fits or [x.ndim for x in chain] != list(map(len, labels)):
        raise ValueError(f"multi_dot: shapes {[x.shape for x in chain]} do not make a chain")
    return dk.einsum(*(part for pair in zip(chain, labels) for part in pair), out=out)
