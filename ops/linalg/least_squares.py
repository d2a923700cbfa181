"""What follows from the SVD: least squares, the pseudo-inverse and the rank."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.linalg.orthogonal import svd
from distkit.ops.linalg.squares import mirrored
from distkit.ops.linalg.stacks import inexact, matrices, squares, with_rules
from distkit.ops.linalg.vectors import adjoint


class _NumPysDefault:
    def __repr__(self) -> str:
        return "1e-15"


_DEFAULT_RTOL: Any = _NumPysDefault()  # None has a meaning of its own


def _per_matrix(tolerance: Any, s: Tensor) -> Tensor:
    return as_tensor(tolerance, s.mesh)[..., None]


def _is_significant(s: Tensor, rtol: Any) -> Tensor:
    return s > s[..., :1] * _per_matrix(rtol, s)


def _inverted(s: Tensor, kept: Tensor) -> Tensor:
    return kept / dk.where(kept, s, 1)


def _rounding(a: Tensor) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@op(namespace="linalg")
def pinv(
    a: Operand, rcond: Operand = None, hermitian: bool = False, *, rtol: Operand = _DEFAULT_RTOL
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` or `rtol` times the largest count as 0.

    `rtol=None` is the longer side's length times the dtype's epsilon.
    """
    a = mirrored(squares("pinv", a)) if hermitian else matrices("pinv", a)
    if rcond is not None and rtol is not _DEFAULT_RTOL:
        raise ValueError("pinv: give rcond or rtol, not both")
    if rcond is None:
        rcond = 1e-15 if rtol is _DEFAULT_RTOL else _rounding(a) if rtol is None else rtol
    u, s, vh = svd(a.detach(), full_matrices=False)
    inverse = (adjoint(vh) * _inverted(s, _is_significant(s, rcond))[..., None, :]) @ adjoint(u)
    return with_rules([inverse._data], [a], _pinv_rule)[0]


def _pinv_rule(grad: Tensor, a: Tensor, p: Tensor) -> Tensor:
    """Unlike the SVD's gradient, this holds where singular values are equal or zero."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_pinv_rule(adjoint(grad), adjoint(a), adjoint(p)))
    # Bracketed so that no product has the long side twice.
    back, ph = adjoint(grad), adjoint(p)
    turn, gram = p @ back, p @ ph
    return (back - a @ turn) @ gram + ph @ (turn - turn @ (p @ a) - adjoint(turn))


@op(namespace="linalg")
def matrix_rank(
    A: Operand, tol: Operand = None, hermitian: bool = False, *, rtol: Operand = None
) -> Tensor:
    """How many singular values are above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    a = as_tensor(A).detach()
    if a.ndim < 2:
        return dk.any(a != 0).astype(np.intp)
    a = matrices("matrix_rank", a)
    s: Any = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return (s > _per_matrix(tol, s)).sum(-1)
    return _is_significant(s, _rounding(a) if rtol is None else rtol).sum(-1)


@op(namespace="linalg")
def lstsq(
    a: Operand, b: Operand, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest `x` that brings `a @ x` nearest to `b`; the residuals, rank and singular values.

    The residuals are sums of squares, and empty unless `a` is tall and of full rank.
    """
    a, b = as_tensors(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: shapes {a.shape} and {b.shape} do not make a linear system")
    dtype = np.result_type(inexact("lstsq", a.dtype), inexact("lstsq", b.dtype))
    a, targets = cast(a, dtype), cast(b[:, None] if b.ndim == 1 else b, dtype)
    # As in NumPy, which computes in double precision; LAPACK takes a cut out of range for epsilon.
    epsilon = float(np.finfo(np.float64).eps)
    cut = epsilon * max(a.shape) if rcond is None else rcond if 0 < rcond < 1 else epsilon / 2
    wide = np.result_type(dtype, np.float64)
    u, s, vh = svd(cast(a, wide), full_matrices=False)
    kept = _is_significant(s, cut)
    with dk.no_grad():
        x = adjoint(vh) @ (_inverted(s, kept)[:, None] * (adjoint(u) @ targets))
    (x,) = with_rules([x._data], [cast(a, wide), targets], *_lstsq_rules(cut))
    rank, real = kept.sum(dtype=np.int32), np.finfo(dtype).dtype
    misses = a @ x - targets if int(rank) == a.shape[1] < len(a) else targets[:, :0]
    residuals = dk.vecdot(misses, misses, axis=0).real
    return (
        cast(x.squeeze(1) if b.ndim == 1 else x, dtype),
        cast(residuals, real),
        rank,
        cast(s, real),
    )


def _lstsq_rules(cut: float) -> tuple[Any, Any]:
    def for_a(grad: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        p = pinv(a, cut)
        back = adjoint(p) @ grad
        unreached = (adjoint(p) @ x) @ adjoint(grad - adjoint(a) @ back)
        return (b - a @ x) @ adjoint(p @ back) - back @ adjoint(x) + unreached

    return for_a, lambda grad, a, b, x: adjoint(pinv(a, cut)) @ grad
