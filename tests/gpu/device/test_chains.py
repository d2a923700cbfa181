"""A chain of elementwise ops as one generated kernel."""

import numpy as np
import pytest

import distkit as dk
from distkit.engine.fusion import gpu, reducing, sizes
from support.arrays import assert_close, assert_same


@pytest.fixture
def kernels(monkeypatch):
    """The length of each program that is launched."""
    launched, run = [], gpu.run

    def counted(xp, program, *arrays):
        launched.append(len(program))
        run(xp, program, *arrays)

    monkeypatch.setattr(sizes, "LARGE", 0)
    monkeypatch.setattr(gpu, "run", counted)
    return launched


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def test_a_chain_is_one_kernel_with_numpys_bits(kernels):
    def program(xp, a, row):
        return xp.where(a > row, a * a - 0.3, xp.maximum(-a, 0.5) / (abs(row) + 1)) * (a < 1)

    a, row = values(30, 7), values(1, 7)
    x = dk.split_data(a)
    result = program(dk, x, dk.broadcast_to(dk.tensor(row), a.shape))
    assert_same(result, program(np, a, row))
    assert len([length for length in kernels if length > 5]) == len(x.shard_indices)


def test_a_stencil_is_written_to_its_target(kernels):
    def step(u):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        return u

    a = values(30, 9)
    assert_same(step(step(dk.split_data(a))), step(step(a.copy())))
    assert set(kernels) == {4}


def test_backward_and_sums_in_slabs(kernels, monkeypatch):
    monkeypatch.setitem(reducing.SLAB, "cuda", 50)
    a = values(30, 9)
    x = dk.split_data(a).requires_grad_()
    loss = (x * dk.tanh(x)).sum()
    loss.backward()
    assert_close(loss, (a * np.tanh(a)).sum())
    assert_close(x.grad, np.tanh(a) + a / np.cosh(a) ** 2)
    assert max(kernels) > 5


def test_the_callers_array_is_read_at_the_call(kernels, mesh):
    array = mesh.devices[0].clone(np.ones(5, "float32"))
    result = dk.exp(array) * array
    array[...] = 0
    assert_close(result, np.full(5, np.e, "float32"))
