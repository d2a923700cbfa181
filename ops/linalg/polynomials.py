"""Arithmetic on polynomials, each a vector of coefficients with the highest power's first."""

import operator
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.engine.toolkit.recording import fresh


def _aligned(a: Any, b: Any) -> list[Tensor]:
    both = [dk.atleast_1d(p) for p in as_tensors(a, b)]
    length = max(map(len, both))
    return [dk.pad(p, [(length - len(p), 0)] + [(0, 0)] * (p.ndim - 1)) for p in both]


@op(step=False)
def polyadd(a1: Operand, a2: Operand) -> Tensor:
    """The sum of two polynomials."""
    return operator.add(*_aligned(a1, a2))


@op(step=False)
def polysub(a1: Operand, a2: Operand) -> Tensor:
    """The difference of two polynomials."""
    return operator.sub(*_aligned(a1, a2))


def _vector(name: str, p: Tensor) -> Tensor:
    if p.ndim > 1:
        raise ValueError(f"{name}: coefficients must have one axis, not shape {p.shape}")
    return dk.atleast_1d(p)


@op(step=False)
def polymul(a1: Operand, a2: Operand) -> Tensor:
    """The product of two polynomials, without leading zeros."""
    trimmed = [dk.trim_zeros(_vector("polymul", p), "f") for p in as_tensors(a1, a2)]
    first, second = (p if p.size else dk.pad(p, (0, 1)) for p in trimmed)
    return dk.convolve(first, second)


@op(step=False)
def polydiv(u: Operand, v: Operand) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder, replicated: each coefficient needs the one before."""
    u, v = (gathered(_vector("polydiv", p)) + 0.0 for p in as_tensors(u, v))
    rest, steps = u.astype(np.result_type(u.dtype, v.dtype)), len(u) - len(v) + 1
    quotient = dk.zeros_like(rest, shape=max(steps, 1))
    for k in range(steps):
        quotient[k] = factor = 1.0 / v[0] * rest[k]
        rest[k : k + len(v)] -= factor * v
    while len(rest) > 1 and dk.allclose(rest[0], 0, rtol=1e-14):
        rest = rest[1:]
    return quotient, rest


def _order(name: str, m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"{name}: the order m={m} is negative")
    return int(m)


@op(step=False)
def polyder(p: Operand, m: int = 1) -> Tensor:
    """The `m`-th derivative."""
    result = p = as_tensor(p)
    for _ in range(_order("polyder", m)):
        result = result[:-1] * np.arange(len(result) - 1, 0, -1)
    return fresh(result, p)


@op(step=False)
def polyint(p: Operand, m: int = 1, k: Operand = None) -> Tensor:
    """The `m`-th antiderivative. `k` has one constant of integration, or one for each."""
    m = _order("polyint", m)
    p, constants = as_tensors(p, 0.0 if k is None else k)
    constants = dk.atleast_1d(constants)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError(f"polyint: k must have one value or {m}, not {len(constants)}")
    result = p
    for step in range(m):
        result = dk.concat([result / np.arange(len(result), 0, -1), constants[step : step + 1]])
    return fresh(result, p)


def _eigenvalues(matrix: Tensor) -> Tensor:
    """Real if the matrix and all of them are, as NumPy's."""
    values = dk.linalg.eigvals(gathered(matrix))
    return values if matrix.dtype.kind == "c" or values.imag.any() else values.real


@op(step=False)
def roots(p: Operand) -> Tensor:
    """The zeros of a polynomial, replicated."""
    p = dk.trim_zeros(gathered(_vector("roots", as_tensor(p))), "f")
    head = dk.trim_zeros(p, "b")
    head, found = head + 0.0, dk.zeros(0, device=p.mesh)
    if len(head) > 1:
        below = np.eye(len(head) - 2, len(head) - 1, dtype=head.dtype)
        found = _eigenvalues(dk.concat([(-head[1:] / head[0])[None], below]))
    return dk.pad(found, (0, len(p) - len(head)))


@op(step=False)
def poly(seq_of_zeros: Operand) -> Any:
    """The polynomial with these zeros, or the characteristic one of a square matrix."""
    zeros = dk.atleast_1d(gathered(as_tensor(seq_of_zeros)))
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        zeros = _eigenvalues(zeros)
    elif zeros.ndim != 1:
        raise ValueError(f"poly: needs a vector or a square matrix, not shape {zeros.shape}")
    if not zeros.size:
        return 1.0
    zeros = zeros.astype(np.mintypecode(zeros.dtype.char))
    result = dk.ones_like(zeros, shape=1)
    for zero in zeros:
        result = dk.pad(result, (0, 1)) - zero * dk.pad(result, (1, 0))
    is_real = zeros.dtype.kind == "c" and (dk.sort(zeros) == dk.sort(zeros.conj())).all()
    return result.real if is_real else result
