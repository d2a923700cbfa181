"""`lsqr`: Paige and Saunders' method, on the bidiagonalisation of Golub and Kahan."""

import math
from typing import Any, NamedTuple

import numpy as np

import distkit as dk
from distkit.engine.tape import no_grad, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import cast
from distkit.engine.toolkit.recording import record, unchanged
from distkit.ops.sparse.krylov import norm
from distkit.ops.sparse.operators import LinearOperator, aslinearoperator
from distkit.ops.sparse.solvers import Solution, cg, implicit, vector, working_dtype


class LsqrResult(NamedTuple):
    x: Tensor
    istop: int
    itn: int
    r1norm: float
    r2norm: float
    anorm: float
    acond: float
    arnorm: float
    xnorm: float
    var: Tensor


class _Limits(NamedTuple):
    atol: float
    btol: float
    conlim: float
    steps: int

    def reason(self, at: LsqrResult, size: float) -> int:
        """SciPy's `istop`, or 0 to go on. `size` is the norm of `b`."""
        eps, scale = float(np.finfo(float).eps), at.anorm * at.xnorm / size
        fit, slope = at.r2norm / size, at.arnorm / (at.anorm * at.r2norm + eps)
        spread = 1 / (at.acond + eps)
        tests = (
            fit <= self.btol + self.atol * scale,
            slope <= self.atol,
            self.conlim > 0 and spread <= 1 / self.conlim,
            *(1 + value <= 1 for value in (fit / (1 + scale), slope, spread)),
            at.itn >= self.steps,
        )
        return tests.index(True) + 1 if any(tests) else 0


def _unit(x: Tensor) -> tuple[Tensor, float]:
    length = norm(x)
    return x / length if length else x, length


def _iterate(
    A: LinearOperator, b: Tensor, damp: float, limits: _Limits, size: float, with_var: bool
) -> LsqrResult:
    u, beta = _unit(b)
    v, alpha = _unit(vector("lsqr", A.H @ u))
    x = var = dk.zeros_like(v)
    at = LsqrResult(x, 0, 0, beta, beta, 0.0, 0.0, alpha * beta, 0.0, var.real)
    w, rhobar, phibar = v, alpha, beta
    frobenius = inverse = damped = 0.0  # sums of squares
    while at.arnorm and not at.istop and at.itn < limits.steps:
        u, beta = _unit(relayout(A @ v, u._data.layout) - alpha * u)
        if beta:
            frobenius += alpha**2 + beta**2 + damp**2
            v, alpha = _unit(relayout(A.H @ u, v._data.layout) - beta * v)
        if damp:  # one rotation takes out the damping, and the next the subdiagonal
            length = math.hypot(rhobar, damp)
            damped += (damp / length * phibar) ** 2
            rhobar, phibar = length, rhobar / length * phibar
        rho = math.hypot(rhobar, beta)
        cosine, sine = rhobar / rho, beta / rho
        phi, phibar, rhobar = cosine * phibar, sine * phibar, -cosine * alpha
        step = w / rho
        x, w = x + phi * step, v - sine * alpha * step
        inverse += norm(step) ** 2
        var = var + abs(step) ** 2 if with_var else var
        anorm, xnorm, r2norm = math.sqrt(frobenius), norm(x), math.sqrt(phibar**2 + damped)
        undamped = r2norm**2 - (damp * xnorm) ** 2
        r1norm = math.copysign(math.sqrt(abs(undamped)), undamped)
        figures = r1norm, r2norm, anorm, anorm * math.sqrt(inverse), alpha * abs(sine * phi), xnorm
        at = LsqrResult(x, 0, at.itn + 1, *figures, var.real)
        at = at._replace(istop=limits.reason(at, size))
    return at


def _with_gradient(A: LinearOperator, b: Tensor, x: Tensor, damp: float, limits: _Limits) -> Tensor:
    """By the normal equations of the shorter side, which are regular if `A` has full rank."""
    is_wide = A.shape[0] < A.shape[1]
    inner, outer = (A.H, A) if is_wide else (A, A.H)

    def normal(v: Tensor) -> Any:
        return outer @ (inner @ v) + damp**2 * v

    def solve(side: Tensor) -> Solution:
        rtol = max(min(limits.atol, limits.btol), 10 * float(np.finfo(b.dtype).eps))
        return cg(normal, side, rtol=rtol, maxiter=5 * limits.steps)

    if not is_wide:
        return implicit("lsqr", x, A.H @ b - normal(x), solve)
    if not (b.requires_grad or (A @ x).requires_grad):
        return x
    with no_grad():
        y, info = solve(b)
    y = implicit("lsqr", y, b - normal(y), lambda grad: (grad, info) if info else solve(grad))
    return record(x._data, (relayout(A.H @ y, x._data.layout), unchanged))


def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> LsqrResult:
    """The `x` that minimises `|A x - b|² + damp² |x - x0|²`, and SciPy's nine other results."""
    b, A = vector("lsqr", b, A), aslinearoperator(A)
    if len(b) != A.shape[0]:
        raise ValueError(f"lsqr: shapes {A.shape} and {b.shape} do not make a linear system")
    note(b.mesh, "lsqr", b=b, damp=damp, atol=atol, btol=btol, conlim=conlim, iter_lim=iter_lim)
    b = cast(b, working_dtype(A.dtype, b.dtype))
    limits = _Limits(atol, btol, conlim, 2 * A.shape[1] if iter_lim is None else iter_lim)
    start = None if x0 is None else vector("lsqr", x0)
    rest = b if start is None else b - A @ start
    with no_grad():
        size = norm(b) or norm(rest)
        found = _iterate(A, Tensor(rest._data), float(damp), limits, size, calc_var)
    if show and b.mesh.rank == 0:
        print("lsqr:", ", ".join(f"{k}={v:.6g}" for k, v in zip(found._fields[1:9], found[1:9])))
    x = _with_gradient(A, rest, found.x, float(damp), limits) if recording.get() else found.x
    return found._replace(x=x if start is None else x + start)
