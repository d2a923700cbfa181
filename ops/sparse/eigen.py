"""`eigsh`: Lanczos' method, restarted with the wanted Ritz vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.core.devices import blas
from distkit.core.generator import Generator
from distkit.engine.tape import no_grad, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import cast
from distkit.ops.linalg.vectors import conjugated
from distkit.ops.sparse.krylov import Basis, dot
from distkit.ops.sparse.operators import LinearOperator, aslinearoperator, keeping_layout
from distkit.ops.sparse.solvers import Solution, cg, gmres, implicit, vector, working_dtype

Function = Callable[[Tensor], Any]


def _ranked(values: np.ndarray, which: str) -> np.ndarray:
    """The positions of the rising `values`, the most wanted first."""
    if which == "BE":
        steps = np.arange(len(values))
        return np.stack([steps[::-1], steps], 1).ravel()[: len(values)]
    keys = {"LM": -abs(values), "SM": abs(values), "LA": -values, "SA": values}
    return np.argsort(keys[which], kind="stable")


class _Lanczos:
    """For an operator that is self-adjoint in the inner product that `weigh` defines."""

    def __init__(self, apply: Function, weigh: Function, like: Tensor, size: int, v0: Any) -> None:
        self.apply, self.weigh, self.size, self.like = apply, weigh, size, like
        self.basis, self.projected = Basis(like, size), np.zeros((size, size), like.dtype)
        # Its own, so that the result is the same in every run and the user's draws do not shift.
        self.generator = Generator(0)
        self.count, self.next = 0, self._drawn() if v0 is None else v0
        self.length = self._norm(self.next)
        if not self.length > 0:
            raise ValueError("eigsh: v0 must be finite and not zero, and M positive definite")

    def _norm(self, x: Tensor) -> float:
        return float(np.sqrt(dot(x, self.weigh(x)).real))

    def _drawn(self) -> Tensor:
        noise = dk.normal(dk.zeros_like(self.like.real), generator=self.generator)
        return cast(noise, self.like.dtype)

    def extend(self) -> None:
        for j in range(self.count, self.size):
            if not self.length:  # the basis spans an invariant subspace
                self.next = self.basis.orthogonalised(self._drawn(), j, self.weigh)[0]
                self.length = self._norm(self.next)
            self.basis.rows[j] = v = self.next / self.length
            self.next, parts = self.basis.orthogonalised(self.apply(v), j + 1, self.weigh)
            self.projected[: j + 1, j], length = parts, self._norm(self.next)
            self.length = length * (length > np.finfo(v.dtype).eps * np.linalg.norm(parts))

    def run(self, k: int, which: str, tol: float, maxiter: int) -> tuple[np.ndarray, Tensor]:
        """Those of the `k` wanted values that have converged, and their vectors as rows."""
        for _ in range(maxiter):
            self.extend()
            with blas.SingleThreaded():
                values, vectors = np.linalg.eigh(self.projected, "U")
            order, floor = _ranked(values, which), np.finfo(values.dtype).eps * abs(values).max()
            errors = self.length * abs(vectors[-1, order[:k]])
            done = errors <= np.maximum(tol * abs(values[order[:k]]), floor)
            kept = order[: (k + self.size) // 2]
            self.count = len(kept)
            self.basis.rows[: self.count] = self.basis.combination(vectors[:, kept].T)
            self.projected[...] = 0
            self.projected[: self.count, : self.count] = np.diag(values[kept])
            if done.all():
                break
        return values[order[:k]][done], self.basis.rows[np.flatnonzero(done)]


def _accuracy(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) ** 0.75


def _inverse(solve: Callable[..., Solution], A: Any, name: str, **options: Any) -> Function:
    def apply(x: Tensor) -> Tensor:
        found, info = solve(A, x, rtol=_accuracy(x.dtype), **options)
        if info:
            raise LinAlgError(f"eigsh: an inner solve did not converge; pass {name}")
        return found

    return apply


def _with_gradients(
    A: LinearOperator, M: Any, values: Tensor, vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """A value changes as its Rayleigh quotient does, and a vector by a solve beside itself."""
    residuals = A @ vectors - (vectors if M is None else M @ vectors) * values
    if not residuals.requires_grad:
        return values, vectors

    def of_vector(v: Tensor, value: Tensor, grad: Tensor) -> Solution:
        def beside(x: Tensor) -> Tensor:
            return x - dot(v, x) * v

        def shifted(x: Tensor) -> Tensor:
            return beside(value * x - A @ x) + dot(v, x) * v

        return gmres(shifted, beside(grad), rtol=_accuracy(v.dtype), restart=60)

    def of_vectors(grad: Tensor) -> Solution:
        if M is not None:
            raise NotImplementedError("eigsh: with M, only the eigenvalues have gradients")
        found = [of_vector(vectors[:, i], values[i], grad[:, i]) for i in range(len(values))]
        return dk.stack([x for x, _ in found], 1), max(info for _, info in found)

    quotients = (conjugated(vectors) * residuals).sum(0).real
    return implicit("eigsh", values, quotients, lambda grad: (grad, 0)), implicit(
        "eigsh", vectors, residuals, of_vectors
    )


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
) -> Any:
    """`k` eigenvalues of a Hermitian matrix, rising, and their vectors as split columns.

    With `sigma`, `which` refers to `1 / (value - sigma)`. Raises SciPy's `ArpackNoConvergence`.
    """
    given, A, M = A, aslinearoperator(A), None if M is None else aslinearoperator(M)
    order = A.shape[0]
    size = min(max(2 * k + 1, 20) if ncv is None else ncv, order)
    if A.shape[1] != order or not 0 < k < size:
        raise ValueError(
            f"eigsh: needs a square matrix and 0 < k < ncv <= its order; "
            f"got shape {A.shape}, k={k}, ncv={size}"
        )
    if which not in ("LM", "SM", "LA", "SA", "BE") or mode != "normal":
        raise ValueError(
            f"eigsh: which must be LM, SM, LA, SA or BE, and mode 'normal'; "
            f"got {which!r} and {mode!r}"
        )
    dtype = working_dtype(A.dtype, (M or A).dtype)
    like = vector("eigsh", dk.zeros(order, dtype, split=0), given)
    note(like.mesh, "eigsh", k=k, sigma=sigma, which=which, ncv=size, maxiter=maxiter, tol=tol)
    multiply, weigh, inverse = (
        keeping_layout(A),
        keeping_layout(M),
        Minv if sigma is None else OPinv,
    )
    if inverse is not None:
        solve = keeping_layout(aslinearoperator(inverse))
    elif sigma is None:
        solve = weigh if M is None else _inverse(cg, M, "Minv")
    else:
        solve = _inverse(gmres, lambda x: multiply(x) - sigma * weigh(x), "OPinv", restart=60)
    with no_grad():
        v0 = None if v0 is None else cast(relayout(vector("eigsh", v0), like._data.layout), dtype)
        first = multiply if sigma is None else weigh
        search = _Lanczos(lambda x: solve(first(x)), weigh, like, size, v0)
        found, rows = search.run(k, which, tol, maxiter or 10 * order)
        found = found if sigma is None else 1 / found + sigma
        rising = np.argsort(found, kind="stable")
        values = dk.tensor(found[rising])
        vectors = relayout(rows[rising].T, like._data.layout.reshaped((order, len(found)), 0))
    if len(found) < k:
        from scipy.sparse.linalg import ArpackNoConvergence

        raise ArpackNoConvergence(
            f"only {len(found)} of {k} eigenvalues converged", values, vectors
        )
    if recording.get():
        values, vectors = _with_gradients(A, M, values, vectors)
    return (values, vectors) if return_eigenvectors else values
