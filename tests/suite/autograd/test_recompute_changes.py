"""`recompute` notices when its function does something else the second time."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close

DATA = np.arange(1.0, 25).reshape(4, 6)
CHANGES = {
    "roll": (lambda v, k: dk.roll(v, k, axis=1), 1, 2),
    "sign": (lambda v, k: k * v, 1, -1),
    "flip": (lambda v, k: v[:, ::k], 1, -1),
    "real and imaginary parts": (lambda v, k: k * v, 1 + 0j, 1j),
    "shape": (lambda v, k: v.reshape(4, k, -1), 2, 3),
    "window step": (lambda v, k: dk.sliding_window_view(v, 3, axis=1)[:, ::k], 1, -1),
    "window axes": (lambda v, k: dk.sliding_window_view(v, (2, 2)).swapaxes(k, 3), 2, 3),
    "float32 order": (lambda v, k: dk.roll(v.astype("f4"), k, axis=1), 1, 2),
}


def changed_later(fn, x, first, second):
    k = first
    y = dk.recompute(lambda v: fn(v, k), x)
    k = second
    return y.real.sum()


@pytest.mark.parametrize("split", [None, 0])
@pytest.mark.parametrize("name", CHANGES)
def test_other_results_are_an_error(name, split):
    fn, first, second = CHANGES[name]
    x = dk.tensor(DATA, split=split, requires_grad=True)
    with pytest.raises(RuntimeError, match="as arguments"):
        changed_later(fn, x, first, second).backward()
    assert x.grad is None


def _assign(v, k):
    v = v.copy()
    v[k] = 0
    return v


def _one_odd(k, split):
    """Ones but for an element that a sample of 64 leaves out."""
    return dk.tensor(np.where(np.arange(LONG) == 5, k, 1.0), split=split)


def _picked(v, k):
    return [2 * v, 3 * v][k - 1] + [2 * v, 3 * v][0]


LONG = 20_000
SAME_AT_ZERO = {
    "number": lambda v, k: k * v,
    "array": lambda v, k: v * _one_odd(k, None).numpy(),
    "list": lambda v, k: v * _one_odd(k, None).tolist(),
    "replicated tensor": lambda v, k: v * _one_odd(k, None),
    "split tensor": lambda v, k: v * _one_odd(k, 0),
    "split tensor in a list": lambda v, k: dk.stack([v, _one_odd(k, 0)]).prod(0),
    "transposed": lambda v, k: v.reshape(100, -1) * _one_odd(k, None).reshape(-1, 100).T,
    "mask": lambda v, k: dk.where(_one_odd(k, 0) > 1, 0, v),
    "an op's function": lambda v, k: dk.piecewise(v, [v < 1], [lambda u: k * u]),
    "shift": lambda v, k: dk.roll(v, k),
    "assignment": _assign,
    "one of two results": lambda v, k: dk.split(v, 2)[k - 1],
    "one of two steps": _picked,
    "nested": lambda v, k: dk.recompute(lambda u: _one_odd(k, 0) * u, v),
    "argument of a nested call": lambda v, k: dk.recompute(dk.multiply, _one_odd(k, 0), v),
}


@pytest.mark.parametrize("name", SAME_AT_ZERO)
def test_equal_results_by_other_calls_are_an_error(name):
    x = dk.zeros(LONG, split=0, requires_grad=True)
    with pytest.raises(RuntimeError, match="as arguments"):
        changed_later(SAME_AT_ZERO[name], x, 1, 2).backward()
    assert x.grad is None
    changed_later(SAME_AT_ZERO[name], x, 2, 2).backward()
    assert_close(x.grad, dk.grad(SAME_AT_ZERO[name](x, 2).sum(), x)[0].numpy())


@pytest.mark.parametrize("split", [None, 0])
@pytest.mark.parametrize("is_leaf", [False, True])
def test_a_write_to_a_tensor_of_the_closure_is_an_error(split, is_leaf):
    x = dk.zeros(4, split=0, requires_grad=True)
    k = dk.ones(4, split=split, requires_grad=is_leaf)
    loss = dk.recompute(lambda v: k * v, x).sum()
    with dk.no_grad():
        k[3] = 2
    with pytest.raises(RuntimeError, match="as arguments"):
        loss.backward()


@pytest.mark.parametrize("split", [None, 0])
def test_a_loops_variable_is_right_as_an_argument(split):
    u = x = dk.zeros(4, split=0, requires_grad=True)
    for k in (2.0, 3.0):
        u = dk.recompute(lambda t, k: k * t, u, dk.full(4, k, split=split))
    u.sum().backward()
    assert x.grad.tolist() == [6] * 4


@pytest.mark.filterwarnings("error")
def test_caches_logs_and_draws_are_no_change():
    cache, log, generator = {}, [], dk.Generator(1)

    def fn(v):
        if not cache:
            cache["ramp"] = dk.arange(4.0, split=0)
            log.append((v**2).sum().item())
        return v * cache["ramp"] + dk.normal(v, generator=generator)

    x = dk.ones(4, split=0, requires_grad=True)
    dk.recompute(fn, x).sum().backward()
    assert_close(x.grad, np.arange(4.0) + 1)
