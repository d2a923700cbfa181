"""`grad` and `create_graph`. Finite differences of the first derivative judge the second."""

import numpy as np
import pytest

import distkit as dk
from distkit.ops.elementwise.derivatives import RULES
from support.arrays import assert_close, assert_same, layouts, random_split


def slopes(fn, tensors, create_graph=False):
    y = fn(*tensors)
    loss = dk.real(y * y + y * dk.conj(y) * np.arange(y.size).reshape(y.shape) / y.size).sum()
    return dk.grad(loss, tensors, create_graph=create_graph)


def assert_second_derivatives(fn, arrays, rng, rounds=3):
    directions = [rng.normal(size=a.shape) * (1 + 1j if a.dtype.kind == "c" else 1) for a in arrays]

    def moved(by):
        nudged = [dk.tensor(a + by * d, requires_grad=True) for a, d in zip(arrays, directions)]
        return [slope.numpy() for slope in slopes(fn, nudged)]

    expected = [(up - down) / 2e-6 for up, down in zip(moved(1e-6), moved(-1e-6))]
    for _ in range(rounds):
        tensors = [random_split(rng, a).requires_grad_() for a in arrays]
        first = slopes(fn, tensors, create_graph=True)
        along = sum(dk.real(slope * d.conj()).sum() for slope, d in zip(first, directions))
        for found, wanted in zip(dk.grad(along, tensors), expected):
            scale = np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(found.numpy(), wanted, 1e-5, 1e-6 * scale, strict=True)


def elementwise(name):
    plain, _, which = name.partition("[")
    if which:
        return lambda *x: getattr(dk, plain)(*x)[int(which[0])]
    special = {
        "where": lambda c, a, b: dk.where(c > 0.5, a, b) + c,
        "ldexp": lambda a, b: dk.ldexp(a, (b * 4).astype("int32")) + b,
        "arccosh": lambda a: dk.arccosh(a + 1),
        "deviation": lambda a: a.std(axis=0),
    }
    return special.get(name) or getattr(dk, name)


@pytest.mark.parametrize("name", RULES)
def test_every_elementwise_rule(name):
    rng, fn = np.random.default_rng(0), elementwise(name)
    shapes = [(4, 3), (3,), (4, 1)][: len(RULES[name])]
    arrays = [rng.uniform(0.1, 0.9, shape) for shape in shapes]
    assert_second_derivatives(lambda *x: fn(*x) + sum(x), arrays, rng, rounds=1)


@pytest.mark.parametrize("name", ["absolute", "sign", "angle", "sqrt", "log", "imag", "conjugate"])
def test_complex_rules(name):
    rng = np.random.default_rng(1)
    z = rng.normal(size=(4, 2)) + 1j * rng.normal(size=(4, 2))
    assert_second_derivatives(getattr(dk, name), [z], rng)


def assigned(x, w, index):
    y = x * 1
    y[index] = w[:2] * w[2]
    return y


def drawn(draw):
    return lambda x, w: draw(x, x + w * w + 1, generator=dk.Generator(3))


OPS = {
    "window mean": lambda x, w: dk.unfold(x * w, 0, 3, 2).mean(axis=1),
    "window max": lambda x, w: dk.unfold(x * w, 0, 3).max(axis=1),
    "window std": lambda x, w: dk.sliding_window_view(x * w, 3, 0).std(axis=-1),
    "window slice": lambda x, w: dk.unfold(x * w, 0, 3)[::-2, 1:],
    "filter": lambda x, w: dk.sliding_window_view(x, 3, 0) @ w,
    "windows twice": lambda x, w: dk.tensordot(*[dk.unfold(x * w, 0, 3)] * 2, ([0], [0])),
    "fold": lambda x, w: dk.fold(x * w, 0, 15, 2),
    "fft": lambda x, w: dk.fft.ifft(dk.fft.fft(dk.gather(x), 4) ** 2, 3) * w,
    "rfft": lambda x, w: dk.fft.irfft(dk.fft.rfft(dk.gather(x * w), 6) ** 2),
    "logsumexp": lambda x, w: dk.logsumexp(x * w, axis=0),
    "gathered weight": lambda x, w: dk.tanh(x @ dk.gather(w).reshape(1, 3).T),
    "lookup": lambda x, w: x[[0, 6, 0, 3]] * w[[2, 2, 1]],
    "repeated points": lambda x, w: assigned(x, w, ([1, 1], [2, 2])),
    "box": lambda x, w: assigned(x, w, (slice(5, 0, -2), slice(1, None))),
    "masked": lambda x, w: dk.divide(w, x, out=x * 2, where=x > 0.5),
    "pad": lambda x, w: dk.pad(x * w, 4, "reflect"),
    "normal": drawn(dk.normal),
    "uniform": drawn(dk.uniform),
    "recompute": lambda x, w: dk.recompute(lambda v: dk.sin(dk.roll(v, 1, 0) * w) * w, x),
}


@pytest.mark.parametrize("name", OPS)
def test_other_ops(name):
    rng = np.random.default_rng(2)
    arrays = [rng.uniform(0.2, 1, (7, 3)), rng.uniform(0.2, 1, 3)]
    assert_second_derivatives(OPS[name], arrays, rng)


def test_higher_orders_of_a_power_at_zero():
    for x in layouts(np.array([0.0, 2.0])):
        y = x.requires_grad_() ** 3
        for expected in ([0, 12], [0, 12], [6, 6], [0, 0], [0, 0]):
            (y,) = dk.grad(y.sum(), x, create_graph=True)
            assert_same(y, np.array(expected, float))


def test_backward_can_be_recorded():
    a = np.arange(6.0).reshape(3, 2)
    for x in layouts(a):
        w = dk.tensor([1.0, 2.0], requires_grad=True)
        ((x @ w) ** 2).sum().backward(create_graph=True)
        penalty, w.grad = (w.grad**2).sum(), None
        penalty.backward()
        assert_close(w.grad, 8 * a.T @ a @ a.T @ a @ [1, 2])
        assert not w.grad.requires_grad


def test_the_given_gradient_can_be_differentiated():
    """Which gives a Jacobian-vector product."""
    x = dk.split_data(np.arange(5.0)).requires_grad_()
    probe = dk.zeros(5, requires_grad=True)
    (pulled,) = dk.grad(dk.cumsum(x * x), x, probe, create_graph=True)
    assert_same(dk.grad(pulled, probe, np.ones(5))[0], np.cumsum(2 * np.arange(5.0)))


def test_inputs_need_not_be_leaves_and_no_grad_changes():
    for x in layouts(np.arange(5.0)):
        x.requires_grad_()
        windows, w = dk.unfold(x, 0, 2), dk.gather(x)
        y = windows * 3
        loss = y.sum() + windows.max(axis=1).sum() + (w * dk.ones(5, split=0)).sum()
        found = dk.grad(loss, [y, windows, w, x, y])
        assert_same(found[0], np.ones((4, 2)))
        assert_same(found[1], np.tile([3.0, 4.0], (4, 1)))
        assert_same(found[2], np.ones(5))
        assert_same(found[3], np.array([4.0, 8, 8, 8, 5]))
        assert found[4] is not found[0]
        assert x.grad is None


def test_several_outputs_add_up():
    x = dk.split_data(np.arange(3.0)).requires_grad_()
    y = x * x
    assert_same(
        dk.grad([y, y.sum(), x], x, [[1, 1, 1], None, [5, 5, 5]])[0], 4 * np.arange(3.0) + 5
    )


def test_only_the_way_to_the_inputs_is_run_and_freed():
    x, w = (dk.ones(4, split=0, requires_grad=True) for _ in range(2))
    opaque, aside = dk.map_shards(np.sin, w), w * 2
    assert_same(dk.grad((x * 3 + opaque + aside).sum(), x)[0], np.full(4, 3.0))
    aside.sum().backward()
    assert_same(w.grad, np.full(4, 2.0))


def test_the_tape_is_freed_unless_it_is_retained_or_recorded():
    x = dk.ones(4, split=0, requires_grad=True)
    loss = (x * x).sum()
    dk.grad(loss, x, retain_graph=True)
    dk.grad(loss, x, create_graph=True)
    dk.grad(loss, x)
    with pytest.raises(RuntimeError, match="freed"):
        dk.grad(loss, x)


def test_bad_input():
    x, unused = (dk.ones(4, split=0, requires_grad=True) for _ in range(2))
    loss = (x * x).sum()
    with pytest.raises(RuntimeError, match="does not depend on input 1; pass allow_unused"):
        dk.grad(loss, [x, unused])
    with pytest.raises(RuntimeError, match="input 0 does not require a gradient"):
        dk.grad(loss, x.detach())
    with pytest.raises(TypeError, match="inputs must be a tensor"):
        dk.grad(loss, np.ones(4))
    with pytest.raises(ValueError, match="2 outputs, but 1 gradients"):
        dk.grad([loss, loss], x, [1.0])
    slope, none = dk.grad(loss, [x, unused], allow_unused=True)
    assert none is None
    with pytest.raises(RuntimeError, match="create_graph=True"):
        dk.grad(slope.sum(), x)


def test_a_vjp_on_plain_arrays_refuses_to_be_recorded():
    x = dk.ones(4, split=0, requires_grad=True)
    loss = dk.map_shards(lambda a: a * a, x, vjp=lambda grad, a: 2 * a * grad).sum()
    with pytest.raises(RuntimeError, match="vjp of map_shards"):
        loss.backward(create_graph=True)
    assert x.grad is None
    loss.backward()
    assert_same(x.grad, np.full(4, 2.0))


FACTORISED = {
    "qr": lambda a: dk.matmul(*(part * part for part in dk.linalg.qr(a))),
    "svd": lambda a: dk.einsum("ij,j,jk", *(abs(part) ** 2 for part in dk.linalg.svd(a, False))),
    "lstsq": lambda a: dk.linalg.lstsq(a, a[:, 0] ** 2)[0] * dk.linalg.pinv(a).T,
    "solve": lambda a: dk.linalg.solve(a[:2], a.T) * dk.linalg.det(a[2:]),
    "cholesky": lambda a: dk.linalg.cholesky(a.T.conj() @ a) * dk.linalg.slogdet(a[:2]).sign,
    "eigenvectors": lambda a: abs(dk.linalg.eigh(a.T.conj() @ a)[1] * dk.linalg.eig(a[:2])[1]),
    "fftn": lambda a: dk.fft.fftn(dk.concat([a.real, a.imag], 1)) * dk.fft.fft(a[:, 0]),
}


@pytest.mark.parametrize("name", FACTORISED)
def test_factorisations_and_transforms(name):
    rng = np.random.default_rng(2)
    z = rng.normal(size=(4, 2)) + 1j * rng.normal(size=(4, 2))
    assert_second_derivatives(FACTORISED[name], [z], rng, rounds=1)
