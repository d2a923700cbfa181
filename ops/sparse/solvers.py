"""`cg`, `bicgstab` and `gmres`: their arguments, and a gradient that is one more solve."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.core.layout.layouts import Layout, balanced, split_layout
from distkit.core.layout.spans import spans_of
from distkit.engine.tape import no_grad, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import record
from distkit.ops.sparse import krylov
from distkit.ops.sparse.krylov import System
from distkit.ops.sparse.matrices import csr_array
from distkit.ops.sparse.operators import keeping_layout, square_operator

Method = Callable[[System, Tensor], tuple[Tensor, int]]
Solution = tuple[Tensor, int]


def vector(name: str, x: Any, A: Any = None) -> Tensor:
    """`x` as a split vector, in the shards of `A`'s rows if it has any."""
    x = as_tensor(x)
    if x.ndim != 1 and x.shape[1:] != (1,):
        raise ValueError(f"{name}: needs a vector, not shape {x.shape}")
    x = x.reshape(-1)
    layout: Layout = x._data.layout
    has_rows = isinstance(A, csr_array) or (type(A) is Tensor and A.split == 0)
    if has_rows and A.shape[0] == len(x):
        layout = split_layout(x.shape, 0, spans_of(A.counts))
    return relayout(x, balanced(x.shape, 0, x.mesh.num_shards) if layout.is_replicated else layout)


def working_dtype(*dtypes: Any) -> np.dtype:
    found = np.result_type(*dtypes)
    return np.result_type(found, np.float32) if found.kind in "fc" else np.dtype(np.float64)


def implicit(name: str, x: Tensor, residual: Tensor, back: Callable[[Tensor], Solution]) -> Tensor:
    """`x`, with the gradient of the solution of `residual == 0`.

    The residual is computed from `x` as a constant, so its tape leads to all else that the
    equation depends on. `back` solves the adjoint system.
    """

    def vjp(grad: Tensor) -> Tensor:
        if recording.get():
            raise NotImplementedError(f"{name} has no second derivative; leave out create_graph")
        found, info = back(grad)
        if info:
            raise LinAlgError(
                f"{name}: the solve for the gradient did not converge (info={info}); allow more "
                "iterations or a looser tolerance, or precondition the system"
            )
        return relayout(found, residual._data.layout)

    return record(x._data, (residual, vjp))


def _iterated(method: Method, system: System, x0: Tensor | None) -> Solution:
    b = Tensor(system.b._data)
    largest = float(abs(b).max()) if b.size else 0.0
    if not largest:
        return dk.zeros_like(b), 0
    if not np.isfinite(largest):
        return b * np.nan, system.maxiter
    start = dk.zeros_like(b) if x0 is None else Tensor(x0._data)
    return method(system._replace(b=b), start)


def _solve(
    name: str,
    method: Method,
    problem: tuple[Any, Any, Any, Any],
    rtol: float,
    atol: float,
    maxiter: int | None,
    callback: Any,
) -> Solution:
    A, b, x0, M = problem
    if not (atol >= 0 and rtol >= 0 and (maxiter is None or maxiter > 0)):
        raise ValueError(f"{name}: rtol={rtol}, atol={atol} or maxiter={maxiter} is out of range")
    b = vector(name, b, A)
    note(b.mesh, name, b=b, rtol=rtol, atol=atol, maxiter=maxiter)
    with no_grad():
        A, M = square_operator(name, A, b), None if M is None else square_operator(name, M, b)
    b = cast(b, working_dtype(b.dtype, A.dtype, *([] if M is None else [M.dtype])))
    limit, layout = maxiter or 10 * len(b), b._data.layout
    with no_grad():
        if x0 is not None:
            x0 = keeping_layout(M)(b) if isinstance(x0, str) and x0 == "Mb" else vector(name, x0)
            if x0.shape != b.shape:
                raise ValueError(f"{name}: x0 has shape {x0.shape}, and b has {b.shape}")
            x0 = cast(relayout(x0, layout), b.dtype)
        size = _size(b)
        system = System(
            keeping_layout(A), keeping_layout(M), b, max(atol, rtol * size), limit, callback
        )
        x, info = _iterated(method, system, x0)

    def back(grad: Tensor) -> Solution:
        is_hermitian = method is krylov.conjugate_gradients
        # Any preconditioner gives the same solution, so one without an adjoint serves as it is.
        helper = M if M is None or is_hermitian or M._rmatvec is None else M.H
        goal = (system.goal / size if size else rtol) * _size(grad)
        adjoint = keeping_layout(A if is_hermitian else A.H)
        return _iterated(
            method, System(adjoint, keeping_layout(helper), grad, goal, limit, None), None
        )

    return implicit(name, x, b - system.A(x), back) if recording.get() else x, info


def _size(b: Tensor) -> float:
    """The norm, if its square has no over- or underflow, which the iterations would share."""
    b = Tensor(b._data)
    with np.errstate(all="ignore"):
        size = krylov.norm(b)
    if size in (0, np.inf) and b.any() and dk.isfinite(b).all():
        raise ValueError(f"the right-hand side's squares are out of {b.dtype}'s range; scale it")
    return size


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> Solution:
    """Conjugate gradients, for a Hermitian positive definite `A`. Returns `x` and `info`."""
    return _solve("cg", krylov.conjugate_gradients, (A, b, x0, M), rtol, atol, maxiter, callback)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> Solution:
    """Stabilised biconjugate gradients, for any square `A`. Returns `x` and `info`."""
    method = krylov.stabilised_biconjugate_gradients
    return _solve("bicgstab", method, (A, b, x0, M), rtol, atol, maxiter, callback)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    callback_type: str | None = None,
) -> Solution:
    """Restarted GMRES, for any square `A`. Returns `x` and `info`."""
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"gmres: callback_type {callback_type!r} is not x, pr_norm or legacy")
    if restart is not None and restart < 1:
        raise ValueError(f"gmres: restart must be positive, not {restart}")
    kind = callback and (callback_type or "legacy")
    method = functools.partial(
        krylov.minimal_residuals, restart=min(restart or 20, len(b)), kind=kind
    )
    return _solve("gmres", method, (A, b, x0, M), rtol, atol, maxiter, callback)
