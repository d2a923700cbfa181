"""Square matrices: inverses, linear systems, determinants and Cholesky factors."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.core.layout.layouts import broadcast_shape
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.broadcasting import spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.linalg.stacks import (
    factorised,
    inexact,
    is_cut,
    real_dtype,
    resplit,
    squares,
    uncut,
    with_rules,
)
from distkit.ops.linalg.vectors import adjoint, conjugated


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@op(namespace="linalg")
def inv(a: Operand) -> Tensor:
    """The inverse of each matrix."""
    a = squares("inv", a)
    found = factorised(lambda xp, block: xp.linalg.inv(block), [(a.shape[-2:], a.dtype)], a._data)
    return with_rules(found, [a], lambda grad, _, x: -adjoint(x) @ grad @ adjoint(x))[0]


@op(namespace="linalg")
def solve(a: Operand, b: Operand) -> Tensor:
    """The `x` for which `a @ x` is `b`. A replicated `a` solves for a split `b` in place."""
    a, b = as_tensors(a, b)
    a = squares("solve", a)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not make a linear system")
    dtype = np.result_type(a.dtype, inexact("solve", b.dtype))
    a, b = cast(a, dtype), cast(b, dtype)
    return _solved(a, gathered(b)[:, None]).squeeze(-1) if b.ndim == 1 else _solved(a, b)


def _solved(a: Tensor, b: Tensor) -> Tensor:
    stack = broadcast_shape(a.shape[:-2], b.shape[:-2])
    if a.split is not None:
        a = dk.broadcast_to(a, stack + a.shape[-2:])
        b = spread(b, a._data.layout.reshaped(stack + b.shape[-2:], a.split))
    else:
        b = dk.broadcast_to(b, stack + b.shape[-2:])
        b = resplit(b, int(np.argmax([*stack, -1, b.shape[-1]]))) if b.split == b.ndim - 2 else b
        along_stack = b.split is not None and not is_cut(b)
        whole = stack + a.shape[-2:]
        layout = b._data.layout.reshaped(whole, b.split)
        a = spread(a, layout) if along_stack else dk.broadcast_to(a, whole)
    forms = [(b.shape[-2:], b.dtype)]
    found = factorised(lambda xp, b, a: xp.linalg.solve(a, b), forms, b._data, a._data)
    return with_rules(
        found,
        [a, b],
        lambda grad, a, b, x: -_solved(adjoint(a), grad) @ adjoint(x),
        lambda grad, a, b, x: _solved(adjoint(a), grad),
    )[0]


@op(namespace="linalg")
def det(a: Operand) -> Tensor:
    """The determinant of each matrix."""
    a = squares("det", a)
    found = factorised(lambda xp, block: xp.linalg.det(block), [((), a.dtype)], a._data)
    return with_rules(found, [a], _det_rule)[0]


def _det_rule(grad: Tensor, a: Tensor, value: Tensor) -> Tensor:
    if dk.all(value != 0):
        return (grad * conjugated(value))[..., None, None] * adjoint(inv(a))
    # A singular matrix has no inverse, but its cofactors follow from its SVD.
    u, s, vh = dk.linalg.svd(a)
    others = dk.prod(dk.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    scale = grad * conjugated(det(u) * det(vh))
    return scale[..., None, None] * (u * others[..., None, :]) @ vh


@op(namespace="linalg")
def slogdet(a: Operand) -> SlogdetResult:
    """Each determinant's sign, and the logarithm of its magnitude."""
    a = squares("slogdet", a)
    forms = [((), a.dtype), ((), real_dtype(a.dtype))]
    found = factorised(lambda xp, block: xp.linalg.slogdet(block), forms, a._data)
    return SlogdetResult(*with_rules(found, [a], _sign_rule, _log_rule))


def _log_rule(grad: Tensor, a: Tensor, *_: Tensor) -> Tensor:
    return grad[..., None, None] * adjoint(inv(a))


def _sign_rule(grad: Tensor, a: Tensor, sign: Tensor, _: Tensor) -> Tensor:
    if a.dtype.kind != "c":
        return dk.zeros_like(a)
    return _log_rule(1j * (grad * dk.conj(sign)).imag, a)


@op(namespace="linalg")
def cholesky(a: Operand, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mT.conj()` is `a`, or its adjoint if `upper`."""
    a = squares("cholesky", a)
    a, forms = adjoint(a) if upper else a, [(a.shape[-2:], a.dtype)]
    found = factorised(lambda xp, block: xp.linalg.cholesky(block), forms, a._data)
    (lower,) = with_rules(found, [a], _cholesky_rule)
    return adjoint(lower) if upper else lower


def _cholesky_rule(grad: Tensor, _: Tensor, lower: Tensor) -> Tensor:
    middle = mirrored(adjoint(lower) @ grad) / 2
    return solve(adjoint(lower), adjoint(solve(adjoint(lower), middle)))


def mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrices that have `x`'s lower triangles."""
    below = dk.tril(x, -1)
    return below + adjoint(below) + dk.triu(dk.tril(x.real))


@op(namespace="linalg")
def matrix_power(a: Operand, n: int) -> Tensor:
    """Each matrix to a whole power, by repeated squaring."""
    a, n = as_tensor(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power: the last two axes must be square, not those of {a.shape}")
    if n == 0:
        return dk.triu(dk.tril(dk.ones_like(a)))
    base = inv(a) if n < 0 else uncut("matrix_power", a) if n > 1 else a
    result = base.copy()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return relayout(result, a._data.layout)


@op(namespace="linalg")
def tensorinv(a: Operand, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot` over `ind` axes."""
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@op(namespace="linalg")
def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` are moved last."""
    a, b = as_tensors(a, b)
    if axes is not None:
        a = a.moveaxis(tuple(axes), tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinAlgError(f"tensorsolve: shapes {a.shape} and {b.shape} make no square system")
    return solve(a.reshape(math.prod(shape), -1), b.ravel()).reshape(shape)
