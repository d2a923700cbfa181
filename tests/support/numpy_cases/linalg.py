"""Linear algebra. tests/suite/linalg has the signs of vectors, and large matrices."""

import numpy as np
from numpy import linalg as la

from support.numpy_cases import Case, bools, cplx, ints, positive, real


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def definite(a):
    return a @ adjoint(a) + np.eye(a.shape[-1])


def squared(factors):
    """Free of the vectors' signs."""
    return [np.abs(factor) ** 2 for factor in factors]


def with_product(u, s, vh):
    return *squared([u, s, vh]), u @ vh


SINGULAR = np.array([[[1.0, 0], [0, 1]], [[3, 1], [1, 2]], [[1, 2], [2, 4]]])
LOW_RANK = real(6, 2) @ real(2, 4)
ORDERS = [None, 1, -1, 2, -2, np.inf, -np.inf]

CASES = [
    Case(lambda a: [np.diagonal(a, k) for k in (0, 2, -1, 9)], real(4, 3), grad=True),
    Case(lambda a: np.diagonal(a, -1, 2, 0), ints(3, 2, 4)),
    Case(lambda a: np.diagonal(a), real(3), raises=ValueError),
    Case(lambda a: (np.trace(a, 1), np.trace(a, dtype="f4")), ints(3, 4, 2, dtype="i1")),
    Case(lambda v: (np.diag(v), np.diag(v, -2), np.diag(np.diag(v, 1), 1)), real(3), grad=True),
    Case(lambda v: np.diagflat(v, 1), ints(2, 2)),
    Case(lambda a: (np.tril(a), np.triu(a, 1), np.tril(a, -9)), real(2, 4, 3), grad=True),
    Case(lambda v: np.triu(v), bools(4)),
    Case(lambda a: (np.matrix_transpose(a), la.matrix_transpose(a)), ints(2, 3, 4)),
    Case(lambda a: (la.diagonal(a, offset=1), la.trace(a, offset=-1)), real(2, 3, 3)),
    Case(lambda a, b: np.vecdot(a, b, axis=0), cplx(3, 2), cplx(3), grad=True),
    Case(lambda a, b: la.vecdot(a, b), ints(2, 3, dtype="i1"), ints(3, dtype="i1")),
    Case(lambda a, b: la.vecdot(a, b), real(2, 3), real(1), raises=ValueError),
    Case(lambda a, v: (np.matvec(a, v), np.vecmat(v, a)), cplx(2, 3, 3), cplx(3)),
    Case(lambda a, b: np.vdot(a, b), cplx(2, 3), cplx(3, 2), grad=True),
    Case(lambda a, b: np.inner(a, b), real(2, 3), ints(4, 3)),
    Case(lambda a, b: (np.outer(a, b), la.outer(b, b)), real(2, 2), real(3), grad=True),
    Case(lambda a, b: (np.kron(a, b), np.kron(b, a)), real(3, 2), real(2), grad=True),
    Case(lambda a, b: np.cross(a, b), real(2, 3), real(3), grad=True),
    Case(lambda a, b: la.cross(a, b, axis=0), ints(3, 4), ints(3, 1)),
    Case(lambda a, b: np.cross(a, b), real(4), real(4), raises=ValueError),
    Case(lambda a, b: (la.matmul(a, b), la.tensordot(a, b, axes=1)), real(2, 3), real(3, 2)),
    Case(lambda v, a, b: la.multi_dot([v, a, b]), real(3), real(3, 4), real(4, 2)),
    Case(lambda a, b: np.einsum("ij,kj", a, b), real(3, 2), cplx(4, 2), grad=True),
    Case(lambda a: (np.einsum("iij->ji", a), np.einsum("ii...", a)), real(3, 3, 2), grad=True),
    Case(lambda a, b: np.einsum("...i,...i->...", a, b), ints(2, 1, 3), ints(4, 3)),
    Case(lambda a, b: np.einsum("ij, jk, kl -> li", a, b, a), real(2, 3), real(3, 2), grad=True),
    Case(lambda a, b: np.einsum(a, [0, 1], b, [2], [2, 0]), bools(3, 2), bools(4)),
    Case(lambda a, b: np.einsum("ij,j", a, b), real(2, 3), real(2), raises=ValueError),
    Case(lambda a: (la.inv(a), la.det(a), *la.slogdet(a)), cplx(2, 2, 2), grad=True),
    Case(lambda a: (la.inv(a), la.det(a), *la.slogdet(a)), ints(3, 3, high=9)),
    Case(lambda a: (la.inv(a), la.det(a)), real(0, 0, dtype="f4")),
    Case(lambda a: la.inv(a), SINGULAR, raises=la.LinAlgError),
    Case(lambda a: la.inv(a), real(3, 2), raises=la.LinAlgError),
    Case(lambda a: la.inv(a), real(2, 2, dtype="f2"), raises=TypeError),
    Case(lambda a: la.det(a), SINGULAR, grad=True),
    Case(lambda a, b: la.solve(a, b), cplx(3, 3), real(3, 2), grad=True),
    Case(lambda a, b: la.solve(a, b), real(3, 2, 2), real(2), grad=True),
    Case(lambda a, b: la.solve(a, b), real(2, 2), real(3, 2, 1), grad=True),
    Case(lambda a: la.cholesky(definite(a), upper=True), cplx(3, 3), grad=True),
    Case(lambda a: la.cholesky(a), -SINGULAR, raises=la.LinAlgError),
    Case(lambda a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)], real(2, 2, 2)),
    Case(lambda a, b: (la.tensorinv(a, 1), la.tensorsolve(a, b)), real(4, 2, 2), real(4)),
    Case(lambda a: squared(la.eigh(definite(a))), cplx(3, 3), grad=True),
    Case(lambda a: (la.eigvalsh(a), la.eigvalsh(a, "U")), real(2, 3, 3)),
    Case(lambda a: (*squared(la.eig(a)), la.eigvals(a)), cplx(3, 3), grad=True),
    Case(lambda a: squared(la.qr(a)), cplx(4, 2), grad=True),
    Case(lambda a: squared(la.qr(a)), real(2, 2, 4), grad=True),
    Case(lambda a: np.abs(la.qr(a, "r")), ints(5, 3)),
    Case(lambda a: (*la.qr(a), *la.svd(a, False), la.pinv(a)), real(4, 0)),
    Case(lambda a: with_product(*la.svd(a, False)), cplx(4, 2), grad=True),
    Case(lambda a: with_product(*la.svd(a, False)), real(2, 2, 3), grad=True),
    Case(lambda a: (la.svdvals(a), la.svd(a, compute_uv=False)), real(5, 3, dtype="f4")),
    Case(lambda a: la.pinv(a), cplx(4, 2), grad=True),
    Case(lambda a: la.pinv(a, rtol=None), np.eye(2, 3), grad=True),
    Case(lambda a: (la.pinv(a, 1e-9), la.matrix_rank(a), la.matrix_rank(a, 99.0)), LOW_RANK),
    Case(lambda a, b: la.lstsq(a, b), cplx(4, 2), real(4), grad=True),
    Case(lambda a, b: la.lstsq(a, b), real(2, 4), real(2, 2), grad=True),
    Case(lambda a, b: la.lstsq(a, b), LOW_RANK, ints(6, 2)),
    Case(lambda a, b: la.lstsq(a, b), real(4, 2), real(3), raises=la.LinAlgError),
    Case(lambda v: [la.norm(v, p) for p in [*ORDERS, 0, 3]], cplx(4), grad=True),
    Case(lambda a: [la.norm(a, p) for p in [*ORDERS, "fro", "nuc"]], real(3, 2), grad=True),
    Case(lambda a: la.norm(a, 1, (2, 0), keepdims=True), ints(2, 3, 4)),
    Case(lambda a: (la.vector_norm(a, axis=(0, 2), ord=3), la.matrix_norm(a)), real(2, 3, 2)),
    Case(lambda v: la.norm(v, "nuc"), real(3), raises=ValueError),
    Case(lambda a: (la.cond(a), la.cond(a, -2), la.cond(a, 1)), real(2, 3, 3)),
    Case(lambda a: la.cond(a, "fro"), SINGULAR),
    Case(lambda a, b: (np.cov(a, b), np.cov(b, ddof=0)), cplx(2, 4), real(4), grad=True),
    Case(
        lambda a, f, w: np.cov(a, rowvar=False, fweights=f, aweights=w),
        *(real(5, 2), ints(5, low=1), positive(5)),
    ),
    Case(lambda a, w: np.cov(a, aweights=w), real(2, 3), -positive(3), raises=ValueError),
    Case(lambda a: np.corrcoef(a), real(3, 4), grad=True),
    Case(lambda a, v: np.matmul(a, v, out=np.zeros_like(a[:, 0])), bools(5, 2), bools(2)),
    Case(lambda v: (np.vander(v), np.vander(v, 2, True), np.vander(v, 0)), ints(4)),
    Case(lambda p, x: np.polyval(p, x), real(3), real(2, 2), grad=True),
    Case(lambda x, y: np.polyfit(x, y, 2), real(5), real(5, 2), grad=True),
    Case(lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True), ints(6), real(6), positive(6)),
    Case(lambda x, y: np.polyfit(x, y, 1, full=True), real(4), real(4, seed=1)),
]
