"""Large split squares and products, with the sizes at which they set in made small."""

import numpy as np
import pytest
import scipy.linalg

import distkit as dk
from distkit.ops.linalg import contraction, panels, stacks
from support.arrays import assert_close, assert_gradients
from support.numpy_cases import cplx, real

la = dk.linalg


@pytest.fixture(autouse=True)
def small_panels(monkeypatch):
    monkeypatch.setattr(stacks, "SMALL_ORDER", 2)
    monkeypatch.setattr(panels, "WIDTH", 3)
    monkeypatch.setattr(contraction, "LARGE_OPERAND", 8)


def cut(a, axis=0):
    return dk.split_data(a, batch_axis=axis, counts=[1, 0, a.shape[axis] - 1])


def definite(a):
    return a @ a.T.conj() + np.eye(len(a), dtype=a.dtype)


@pytest.mark.parametrize(("draw", "axis"), [(real, 0), (cplx, 1)])
def test_values(draw, axis):
    a, narrow, wide = draw(11, 11), draw(11), draw(11, 5)
    x = cut(a, axis)
    for b in (narrow, wide, draw(2, 11, 1)):
        assert_close(la.solve(x, b), np.linalg.solve(a, b), 100)
    assert_close(la.inv(x[None]), np.linalg.inv(a[None]), 100)
    assert_close(la.det(x), np.linalg.det(a))
    for ours, theirs in zip(la.slogdet(x), np.linalg.slogdet(a)):
        assert_close(ours, theirs)
    factor = la.cholesky(cut(np.tril(definite(a)), axis))
    assert (factor.split, factor.counts) == (axis, x.counts)
    assert_close(factor, np.linalg.cholesky(definite(a)))
    assert_close(la.cho_solve((factor, True), cut(wide)), np.linalg.solve(definite(a), wide))
    for b, options in ((narrow, (0, True)), (wide, (0, False, True)), (narrow, ("C", True))):
        expected = scipy.linalg.solve_triangular(a, b, *options)
        for form in (x, a):
            assert_close(la.solve_triangular(form, b, *options), expected, abs(expected).max())
    np.testing.assert_array_equal(x.numpy(), a)


def test_an_ill_conditioned_system_has_lapacks_residual():
    a = scipy.linalg.hilbert(12)[::-1]
    b = a.sum(1)
    assert abs(a @ la.solve(cut(a), b).numpy() - b).max() < 1e-14


def test_failures_reach_every_rank():
    a = real(7, 7)
    a[:, 5] = 0
    for call in (la.inv, la.cholesky, lambda x: la.solve_triangular(x, np.ones(7))):
        with pytest.raises(la.LinAlgError):
            call(cut(a))
    assert [part.item() for part in la.slogdet(cut(a))] == [0, -np.inf]


def by_rows(x):
    return dk.split_data(x, 2)


GRADIENTS = {
    "solve": (lambda a, b: la.solve(by_rows(a), b), np.linalg.solve),
    "inv": (lambda a, b: la.inv(by_rows(a)) * b, lambda a, b: np.linalg.inv(a) * b),
    "det": (lambda a, b: la.det(by_rows(a)) * b, lambda a, b: np.linalg.det(a) * b),
    "cholesky": (
        lambda a, b: la.cho_solve((la.cholesky(by_rows(definite(a))), True), b[0]),
        lambda a, b: np.linalg.solve(definite(a), b[0]),
    ),
    "product": (lambda a, b: by_rows(a) @ cut(b) @ cut(b, 1), lambda a, b: a @ b @ b),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    arrays = [cplx(4, 4) + 3 * np.eye(4), cplx(4, 4)]
    assert_gradients(*GRADIENTS[name], arrays, np.random.default_rng(0))
