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


@pytest.mark.parametrize(
    "fn",
    [
        lambda v, k: k * v,
        lambda v, k: v * np.full(4, k),
        lambda v, k: dk.roll(v, k),
        _assign,
        lambda v, k: dk.recompute(lambda u: k * u, v),
    ],
)
def test_equal_results_by_other_calls_warn(fn):
    loss = changed_later(fn, dk.zeros(4, split=0, requires_grad=True), 1, 2)
    with pytest.warns(UserWarning, match="gradient may be wrong") as caught:
        loss.backward()
    assert caught[0].filename == __file__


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
