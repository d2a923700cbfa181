"""The iterations of the linear solvers, on values. Each returns its solution and SciPy's `info`.

Every number that steers a loop is a sum over shards, so all ranks take the same turns.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import distkit as dk
from distkit.core.devices.arrays import is_unshared
from distkit.core.devices.base import Array
from distkit.core.devices.dense import add_multiple
from distkit.engine.storage.sharded import Sharded, Slot, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import cast
from distkit.ops.linalg.vectors import conjugated


class System(NamedTuple):
    A: Callable[[Tensor], Any]
    M: Callable[[Tensor], Any]
    b: Tensor
    goal: float  # for the residual's norm
    maxiter: int
    callback: Callable[[Any], Any] | None


def dot(a: Tensor, b: Tensor) -> Any:
    """As a NumPy number, whose division by zero is no exception."""
    return a.dtype.type((conjugated(a) @ b).item())


def norm(x: Tensor) -> float:
    return math.sqrt(dot(x, x).real)


class _Running:
    """A vector to which multiples of others are added, in place unless something still reads it.

    A step of `cg` is bound by memory, and an expression would write each sum to new memory.
    """

    def __init__(self, x: Tensor) -> None:
        self.form, self.blocks = (x.mesh, x._data.layout, x.dtype), list(x._data.blocks)
        importlib.import_module("scipy.linalg")  # its BLAS must be there to be held to one thread

    @property
    def tensor(self) -> Tensor:
        return Tensor(Sharded(*self.form, list(self.blocks)))

    def add(self, scale: Any, x: Tensor) -> None:
        def kernel(slot: Slot, block: Array) -> None:
            if not is_unshared(self.blocks, slot.position):
                self.blocks[slot.position] = slot.device.clone(self.blocks[slot.position])
            add_multiple(self.blocks[slot.position], scale, block)

        per_block(*self.form[:2], kernel, cast(x, self.form[2])._data, uses_blas=True)


class Basis:
    """Vectors like `like`, as the rows of one tensor, so that a projection is one product."""

    def __init__(self, like: Tensor, size: int) -> None:
        self.rows = dk.zeros_like(dk.broadcast_to(like, (size, len(like)))).copy()

    def combination(self, weights: np.ndarray) -> Tensor:
        return dk.matmul(weights.astype(self.rows.dtype), self.rows[: weights.shape[-1]])

    def orthogonalised(self, w: Tensor, count: int, weigh: Any = None) -> tuple[Tensor, Any]:
        """`w` less its parts along the first vectors, and those parts.

        Gram-Schmidt twice is as accurate as the modified form, in two messages and not `count`.
        """
        total = 0
        for _ in range(2):
            parts = (self.rows[:count] @ conjugated(weigh(w) if weigh else w)).numpy().conj()
            w, total = w - self.combination(parts), total + parts
        return w, total


def conjugate_gradients(system: System, x: Tensor) -> tuple[Tensor, int]:
    A, M, b, goal, maxiter, callback = system
    solution, residual, p, before = _Running(x), _Running(b - A(x)), x, None
    for _ in range(maxiter):
        r = residual.tensor
        squares = dot(r, r)
        if math.sqrt(squares.real) <= goal:
            return solution.tensor, 0
        z = M(r)
        rho = squares if z is r else dot(r, z)
        p = z.copy() if before is None else z + (rho / before).item() * p
        del r, z  # or the residual would have to be copied
        q = A(p)
        alpha, before = rho / dot(p, q), rho
        solution.add(alpha, p)
        residual.add(-alpha, q)
        if callback:
            callback(solution.tensor)
    return solution.tensor, maxiter


def stabilised_biconjugate_gradients(system: System, x: Tensor) -> tuple[Tensor, int]:
    A, M, b, goal, maxiter, callback = system
    shadow = r = b - A(x)
    p = v = dk.zeros_like(r)
    before = alpha = omega = 1.0
    tiny = float(np.finfo(b.dtype).eps) ** 2
    least_rho = tiny * norm(r) ** 2
    for _ in range(maxiter):
        if norm(r) <= goal:
            return x, 0
        rho = dot(shadow, r)
        if abs(rho) < least_rho:
            return x, -10
        p = r + (rho / before) * (alpha / omega) * (p - omega * v)
        v = A(first := M(p))
        if (slope := dot(shadow, v)) == 0:
            return x, -11
        alpha, before = rho / slope, rho
        x, r = x + alpha * first, r - alpha * v
        if norm(r) <= goal:
            return x, 0
        t = A(second := M(r))
        omega = dot(t, r) / dot(t, t)
        x, r = x + omega * second, r - omega * t
        x._data.finish()
        if callback:
            callback(x.copy())
        if omega == 0:
            return x, -11
    return x, maxiter


def minimal_residuals(system: System, x: Tensor, restart: int, kind: Any) -> tuple[Tensor, int]:
    """GMRES with the preconditioner on the left. `kind` is SciPy's `callback_type`."""
    A, M, b, goal, maxiter, callback = system
    basis, size, steps = Basis(b, restart + 1), norm(b), 0
    r = b - A(x)
    for _ in range(maxiter):
        if (left := norm(r)) <= goal:
            return x, 0
        z = M(r)
        # The cycle sees the preconditioned residual, which must shrink by as much as the true one.
        enough = norm(z) * goal / left
        for estimate, weights in _arnoldi(lambda v: M(A(v)), z, basis):  # noqa: B007
            steps += 1
            if callback and kind != "x":
                callback(estimate / size)
            if estimate <= enough or (kind == "legacy" and steps == maxiter):
                break
        x = x + basis.combination(weights())
        r = b - A(x)
        if callback and kind == "x":
            callback(x.copy())
        if kind == "legacy" and steps == maxiter:
            break
    return x, 0 if norm(r) <= goal else maxiter


def _arnoldi(apply: Callable[[Tensor], Tensor], z: Tensor, basis: Basis) -> Any:
    """After each step: the least residual's norm, and a function for the weights that leave it."""
    from scipy.linalg import get_lapack_funcs, solve_triangular

    count, length = len(basis.rows) - 1, norm(z)
    # The Hessenberg matrix, and the right-hand side as its last column, rotated to a triangle.
    table = np.zeros((count + 1, count + 1), z.dtype)
    rotations: list[tuple[Any, Any]] = []
    table[0, -1], lartg = length, get_lapack_funcs("lartg", dtype=z.dtype)

    def rotate(pair: np.ndarray, c: Any, s: Any) -> None:
        pair[:] = c * pair[0] + s * pair[1], c * pair[1] - np.conj(s) * pair[0]

    for j in range(count):
        basis.rows[j] = v = z / length
        z, table[: j + 1, j] = basis.orthogonalised(apply(v), j + 1)
        table[j + 1, j] = length = norm(z)
        is_exact = not length > np.finfo(z.dtype).eps * np.linalg.norm(table[:, j])
        for i, rotation in enumerate(rotations):
            rotate(table[i : i + 2, j], *rotation)
        c, s, table[j, j] = lartg(*table[j : j + 2, j])
        rotations.append((c, s))
        rotate(table[j : j + 2, -1], c, s)
        k = j + bool(table[j, j])  # a singular matrix can leave the last vector useless

        def weights(k: int = k) -> Any:
            side = table[:k, -1]
            return solve_triangular(table[:k, :k], side, check_finite=False) if k else side

        yield float(abs(table[j + 1, -1])), weights
        if is_exact:
            return
