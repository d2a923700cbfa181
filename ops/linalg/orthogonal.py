"""QR and SVD, with one rule for the signs of their vectors on every layout."""

from typing import Any, Literal, NamedTuple

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.linalg.diagonals import ones_where
from distkit.ops.linalg.eigen import over_gaps, phase_holder
from distkit.ops.linalg.squares import mirrored
from distkit.ops.linalg.stacks import (
    factorised,
    is_cut,
    matrices,
    real_dtype,
    resplit,
    squares,
    uncut,
    with_rules,
)
from distkit.ops.linalg.tree import reduced
from distkit.ops.linalg.vectors import adjoint

# Entries this near to the largest count as tied with it, so that rounding does not pick the sign.
TIED = 0.999


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _arranged(name: str, a: Any) -> Tensor:
    """Matrices that are whole, or else split along their longer side."""
    a = matrices(name, a)
    if not is_cut(a):
        return a
    rows, columns = a.shape[-2:]
    stack = max(a.shape[:-2], default=0)
    if rows == columns or stack >= max(a._data.layout.num_shards, 2):
        return uncut(name, a) if a.size else gathered(a)
    return resplit(a, -2 if rows > columns else -1)


def _phases(xp: Any, values: Array) -> Array:
    sizes = abs(values)
    return xp.where(sizes > 0, values / xp.where(sizes > 0, sizes, 1), 1)


@op(namespace="linalg")
def qr(a: Operand, mode: Literal["reduced", "complete", "r"] = "reduced") -> QRResult | Any:
    """Orthonormal columns `Q` and an upper triangle `R`, whose diagonal is real and not negative.

    Mode "complete" makes `Q` square, and "r" gives `R` alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    a = _arranged("qr", a)
    rows, columns = a.shape[-2:]
    if rows < columns:
        q, r = _tall_qr(gathered(a[..., :rows]) if is_cut(a) else a[..., :rows], True)
        r = dk.concat([r, adjoint(q) @ a[..., rows:]], -1)
    else:
        q, r = _tall_qr(a, mode != "r" or needs_grad(a))
    if mode == "complete" and rows > columns:
        q, r = _completed(q), dk.pad(r, [(0, 0)] * (a.ndim - 2) + [(0, rows - columns), (0, 0)])
    return r if mode == "r" else QRResult(q, r)


def _tall_qr(a: Tensor, with_q: bool) -> Any:
    triangle, lift = reduced(a._data, with_q)
    turn, r = factorised(_positive_diagonal, [(a.shape[-1:] * 2, a.dtype)] * 2, triangle)
    return with_rules([lift(turn), r], [a], _q_rule, _r_rule) if with_q else (None, Tensor(r))


def _positive_diagonal(xp: Any, r: Array) -> tuple[Array, Array]:
    steps = xp.arange(r.shape[-1])
    same, phases = steps[:, None] == steps, _phases(xp, r[..., steps, steps])[..., None]
    # Adding zero keeps the triangle's zeros from turning into -0.
    return xp.where(same, phases, 0), xp.where(same, abs(r), r * xp.conjugate(phases) + 0)


def _q_rule(grad: Tensor, _: Tensor, q: Tensor, r: Tensor) -> Tensor:
    return (grad - q @ mirrored(adjoint(grad) @ q)) @ adjoint(dk.linalg.inv(r))


def _r_rule(grad: Tensor, _: Tensor, q: Tensor, r: Tensor) -> Tensor:
    return q @ adjoint(dk.linalg.solve(r, mirrored(r @ adjoint(grad))))


def _completed(q: Tensor) -> Tensor:
    """`q`'s orthonormal columns and then more, up to a square.

    They are the last columns of the reflection that takes the first axes to `q`'s span.
    """
    (rows, columns), layout = q.shape[-2:], q._data.layout
    top = q[..., :columns, :]
    top = gathered(top) if is_cut(top) else top

    def ones(width: int, k: int) -> Tensor:
        return ones_where(q.mesh, layout.reshaped((*q.shape[:-1], width), q.split), q.dtype, k)

    # Any unitary turn gives such a reflection. With this one, the divisor stays between 1 and 2.
    turn = _nearest_unitary(top)
    turned, divisor = q @ adjoint(turn), turn @ adjoint(top) + np.eye(columns, dtype=q.dtype)
    normal = (turned + ones(columns, 0)) @ dk.linalg.inv(divisor)
    rest = ones(rows - columns, -columns) - normal @ adjoint(turned[..., columns:, :])
    return dk.concat([q, rest], -1)


def _nearest_unitary(a: Tensor) -> Tensor:
    u, _, vh = svd(a.detach())
    return with_rules([(u @ vh)._data], [a], _nearest_unitary_rule)[0]


def _nearest_unitary_rule(grad: Tensor, a: Tensor, turn: Tensor) -> Tensor:
    """Unlike the SVD's gradient, this holds where singular values are equal.

    Where `a` is singular, several matrices are nearest, and the choice among them is held fixed.
    """
    back = adjoint(turn)
    skew = back @ grad - adjoint(grad) @ turn
    return turn @ _lyapunov((back @ a + adjoint(a) @ turn) / 2, skew)


def _lyapunov(h: Tensor, c: Tensor) -> Tensor:
    """The `x` for which `h @ x + x @ h` is `c`; `h` is Hermitian, with eigenvalues in [0, 1]."""
    values, v = dk.linalg.eigh(h.detach())
    sums = values[..., None] + values[..., None, :]
    sums = dk.where(sums > np.finfo(h.dtype).eps ** (2 / 3), sums, np.inf)
    x = relayout(v @ ((adjoint(v) @ c.detach() @ v) / sums) @ adjoint(v), c._data.layout)

    def for_h(grad: Tensor, h: Tensor, _: Tensor, x: Tensor) -> Tensor:
        back = _lyapunov(h, grad)
        return -(back @ adjoint(x) + adjoint(x) @ back)

    return with_rules([x._data], [h, c], for_h, lambda grad, h, c, x: _lyapunov(h, grad))[0]


@op(namespace="linalg")
def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Any:
    """`U`, falling singular values `S`, and `Vh`. A tall `a` wants `full_matrices=False`.

    In each row of `Vh` the largest entry is real and positive; for a wide `a`, in each column of
    `U`. Of entries within 0.1% of the largest, the first counts.
    """
    a = mirrored(squares("svd", a)) if hermitian else _arranged("svd", a)
    if not compute_uv:
        return svdvals(a)
    if a.shape[-2] < a.shape[-1]:
        u, s, vh = svd(a.swapaxes(-1, -2), full_matrices)
        return SVDResult(vh.swapaxes(-1, -2), s, u.swapaxes(-1, -2))
    square = a.shape[-1:] * 2
    forms = [(square, a.dtype), (square[:1], real_dtype(a.dtype)), (square, a.dtype)]
    is_tall = a.shape[-2:] != square
    core, lift = reduced(a._data, True) if is_tall else (a._data, lambda w: w)
    left, *others = factorised(_signed_svd, forms, core)
    u, s, vh = with_rules([lift(left), *others], [a], _u_rule, _s_rule, _vh_rule)
    if a.dtype.kind == "c" and a.size and needs_grad(a):
        leading = _leading(abs(vh.detach()))
        turn = phase_holder(dk.take_along_axis(vh, leading, -1))
        u, vh = u * adjoint(turn), vh * turn
    return SVDResult(_completed(u) if full_matrices and is_tall else u, s, vh)


def _leading(sizes: Any) -> Any:
    """In each row, the place of the entry that is made real and positive."""
    return (sizes >= TIED * sizes.max(-1, keepdims=True)).argmax(-1)[..., None]


def _signed_svd(xp: Any, a: Array) -> tuple[Array, Array, Array]:
    u, s, vh = xp.linalg.svd(a)
    if not a.size:
        return u, s, vh
    phases = _phases(xp, xp.take_along_axis(vh, _leading(abs(vh)), -1))
    return u * phases[..., None, :, 0], s, vh * xp.conjugate(phases)


def _u_rule(grad: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    within, scale = adjoint(u) @ grad, s[..., None, :]
    skew = within - adjoint(within)
    middle = over_gaps(skew, s * s) * scale
    if a.dtype.kind == "c":
        middle = middle + dk.triu(dk.tril(skew)) / (2 * scale)
    if u.shape == vh.shape:
        return u @ middle @ vh
    return u @ ((middle - within / scale) @ vh) + grad @ (vh / s[..., None])


def _s_rule(grad: Tensor, _: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    return u @ (grad[..., None] * vh)


def _vh_rule(grad: Tensor, _: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    within = vh @ adjoint(grad)
    return u @ ((s[..., None] * over_gaps(within - adjoint(within), s * s)) @ vh)


@op(namespace="linalg")
def svdvals(x: Operand) -> Tensor:
    """The singular values of `svd`."""
    a = _arranged("svdvals", x)
    if needs_grad(a):
        return svd(a, full_matrices=False).S
    a = a.swapaxes(-1, -2) if a.shape[-2] < a.shape[-1] else a
    core = reduced(a._data, False)[0] if a.shape[-2] > a.shape[-1] else a._data
    forms = [(a.shape[-1:], real_dtype(a.dtype))]
    return Tensor(factorised(lambda xp, r: xp.linalg.svd(r, False, False), forms, core)[0])
