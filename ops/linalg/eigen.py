"""Eigenvalues and eigenvectors."""

from typing import Any, Literal, NamedTuple

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.linalg.stacks import factorised, real_dtype, squares, with_rules
from distkit.ops.linalg.vectors import adjoint, conjugated

Triangle = Literal["L", "U"]


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    same = np.eye(values.shape[-1], dtype=bool)
    return dk.where(same, 0, x) / dk.where(same, 1, values[..., None, :] - values[..., None])


def phase_holder(anchors: Tensor) -> Tensor:
    """Ones, whose gradient turns complex vectors back so that their entries `anchors` stay real.

    The rules for vectors leave their phases free. Times this, they hold for any loss.
    """
    angles = dk.angle(dk.where(anchors == 0, 1, anchors))
    return dk.exp(1j * (angles.detach() - angles))


def _has_free_phases(vectors: Tensor) -> bool:
    return vectors.dtype.kind == "c" and vectors.size > 0 and needs_grad(vectors)


def _decomposed(name: str, a: Tensor, dtypes: list[Any], *args: Any) -> Any:
    """The values, and the vectors too if `dtypes` has a second entry."""
    forms = list(zip((a.shape[-1:], a.shape[-2:]), dtypes))
    return factorised(lambda xp, block: getattr(xp.linalg, name)(block, *args), forms, a._data)


def _triangle(name: str, given: str) -> str:
    if given.upper() not in ("L", "U"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {given!r}")
    return given.upper()


@op(namespace="linalg")
def eigh(a: Operand, UPLO: Triangle = "L") -> EigResult:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors as columns."""
    a = squares("eigh", a)
    found = _decomposed("eigh", a, [real_dtype(a.dtype), a.dtype], _triangle("eigh", UPLO))
    values, v = with_rules(found, [a], _eigh_values_rule, _eigh_vectors_rule)
    if _has_free_phases(v):
        # LAPACK's reduction leaves real the row from which it starts.
        v = v * phase_holder(v[..., :1, :] if UPLO.upper() == "L" else v[..., -1:, :])
    return EigResult(values, v)


def _eigh_values_rule(grad: Tensor, _: Tensor, values: Tensor, v: Tensor) -> Tensor:
    return (v * grad[..., None, :]) @ adjoint(v)


def _eigh_vectors_rule(grad: Tensor, _: Tensor, values: Tensor, v: Tensor) -> Tensor:
    turn = adjoint(v) @ grad
    return v @ over_gaps((turn - adjoint(turn)) / 2, values) @ adjoint(v)


@op(namespace="linalg")
def eigvalsh(a: Operand, UPLO: Triangle = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    a = squares("eigvalsh", a)
    if needs_grad(a):
        return eigh(a, UPLO).eigenvalues
    return Tensor(*_decomposed("eigvalsh", a, [real_dtype(a.dtype)], _triangle("eigvalsh", UPLO)))


@op(namespace="linalg")
def eig(a: Operand) -> EigResult:
    """Eigenvalues, and eigenvectors as columns. Both are always complex, as in the Array API."""
    a = squares("eig", a)
    found = _decomposed("eig", a, [np.result_type(a.dtype, 1j)] * 2)
    values, v = with_rules(found, [a], _eig_values_rule, _eig_vectors_rule)
    if _has_free_phases(v):
        # LAPACK makes each vector's largest entry real.
        v = v * phase_holder(dk.take_along_axis(v, abs(v.detach()).argmax(-2, keepdims=True), -2))
    return EigResult(values, v)


def _eig_values_rule(grad: Tensor, _: Tensor, values: Tensor, v: Tensor) -> Tensor:
    return dk.linalg.solve(adjoint(v), grad[..., None] * adjoint(v))


def _eig_vectors_rule(grad: Tensor, _: Tensor, values: Tensor, v: Tensor) -> Tensor:
    # The vectors keep length 1, so the part of the gradient that would stretch them is lost.
    grad = grad - v * dk.vecdot(v, grad, axis=-2).real[..., None, :]
    turn = over_gaps(adjoint(v) @ grad, conjugated(values))
    return dk.linalg.solve(adjoint(v), turn @ adjoint(v))


@op(namespace="linalg")
def eigvals(a: Operand) -> Tensor:
    """The eigenvalues of `eig`."""
    a = squares("eigvals", a)
    if needs_grad(a):
        return eig(a).eigenvalues
    return Tensor(*_decomposed("eigvals", a, [np.result_type(a.dtype, 1j)]))
