"""Gradients of results that are fixed only by a convention, against finite differences."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close, finite_differences
from support.numpy_cases import cplx, real


@pytest.fixture(autouse=True)
def mesh():
    return dk.init(seed=0)


def loss_of(factor):
    weights = cplx(*factor.shape, seed=7)
    return (factor * weights).real.sum()


def hermitian(a):
    return a + a.conj().T


FACTORS = {
    "complete Q": (lambda a: dk.linalg.qr(a, "complete").Q, real(4, 3)),
    "complete complex Q": (lambda a: dk.linalg.qr(a, "complete").Q, cplx(4, 2)),
    "full U": (lambda a: dk.linalg.svd(a).U, real(2, 4, 2)),
    "full complex Vh": (lambda a: dk.linalg.svd(a).Vh, cplx(2, 3)),
    "phases of U": (lambda a: dk.linalg.svd(a).U, cplx(2, 2)),
    "phases of eigh": (lambda a: dk.linalg.eigh(hermitian(a))[1], cplx(3, 3)),
    "phases of upper eigh": (lambda a: dk.linalg.eigh(hermitian(a), "U")[1], cplx(3, 3)),
    "phases of eig": (lambda a: dk.linalg.eig(a)[1], cplx(3, 3)),
    "phases of real eig": (lambda a: dk.linalg.eig(a)[1], np.array([[1, -2], [0.7, 0.5]])),
}


@pytest.mark.parametrize("name", FACTORS)
def test_any_loss_of_a_factor(name):
    factor, a = FACTORS[name]
    expected = finite_differences(lambda b: loss_of(factor(dk.tensor(b))).item(), a)
    for x in dk.tensor(a), dk.split_data(a, counts=[1, 0, len(a) - 1]):
        loss_of(factor(x.requires_grad_())).backward()
        np.testing.assert_allclose(x.grad.numpy(), expected, 1e-5, 1e-6)


def test_second_derivatives_of_the_extra_columns():
    def slope(x, create_graph=False):
        loss = loss_of(dk.linalg.qr(x.requires_grad_(), "complete").Q)
        return loss_of(dk.grad(loss, x, create_graph=create_graph)[0])

    a = real(4, 3)
    slope(x := dk.split_data(a, 2), create_graph=True).backward()
    expected = finite_differences(lambda b: slope(dk.tensor(b)).item(), a)
    np.testing.assert_allclose(x.grad.numpy(), expected, 1e-5, 1e-6)


def test_the_complement_of_a_matrix_whose_first_rows_are_zero():
    a = np.pad(real(3, 2), ((2, 0), (0, 0)))

    def loss(x):
        rest = dk.linalg.qr(x, "complete").Q[:, 2:]
        return loss_of(rest @ rest.T)

    loss(x := dk.split_data(a, 2).requires_grad_()).backward()
    expected = finite_differences(lambda b: loss_of(np.eye(5) - b @ np.linalg.pinv(b)), a)
    np.testing.assert_allclose(x.grad.numpy(), expected, 1e-5, 1e-6)


def test_equal_elements_share_the_gradient_of_their_value():
    x = dk.split_data(np.array([3.0, 1, 3, 2]), 3).requires_grad_()
    dk.unique(x).backward(np.array([10.0, 20, 30]))
    assert_close(x.grad, [15.0, 10, 15, 20])
