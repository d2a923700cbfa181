import gc
import weakref

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close, assert_same, host, layouts


def leaf(values, split=0):
    return dk.tensor(values, float, split=split, requires_grad=True)


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_a_replicated_weight_gets_the_whole_gradient(shards):
    w = leaf(1, None)
    dk.mean(w * dk.split_data([1, 2, 3], shards)).backward()
    assert w.grad.split is None
    assert host(w.grad.local()) == pytest.approx(2)


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_gather_adds_no_factor_of_the_rank_count(shards):
    x = dk.split_data([1.0, 2.0], shards).requires_grad_()
    dk.sum(dk.gather(x) ** 2).backward()
    assert x.grad.tolist() == [2, 4]


def test_whole_and_partial_gradients_meet():
    w = leaf([1, 2], None)
    hidden = w * 3
    loss = (dk.ones((4, 2), split=0) * hidden).sum() + hidden.sum()
    (loss + (dk.split_data(np.ones((5, 2)), 7) * w).sum() + (w * w).sum()).backward()
    assert w.grad.tolist() == [22, 24]


def test_gradients_accumulate_until_cleared():
    x = leaf([1, 2, 3])
    y = (x * x).sum()
    y.backward(retain_graph=True)
    first = x.grad
    y.backward()
    assert (first.tolist(), x.grad.tolist()) == ([2, 4, 6], [4, 8, 12])
    with pytest.raises(RuntimeError, match="retain_graph"):
        (y + x.sum()).backward()
    assert x.grad.tolist() == [4, 8, 12]
    x.grad = None
    x.sum().backward()
    x.grad *= 2
    assert x.grad.tolist() == [2, 2, 2]


def test_a_descent_step_keeps_the_leaf():
    w = leaf([4, 8], None)
    for _ in range(2):
        w.grad = None
        (dk.ones((3, 1), split=0) * w**2).mean().backward()
        with dk.no_grad():
            w -= 0.5 * w.grad
    assert (w.tolist(), w.requires_grad) == ([1, 2], True)


def test_writing_to_a_leaf_raises():
    w = leaf([1, 2])
    for write in (w.__isub__, w.normal_, w.view_, lambda v: w.__setitem__(0, v)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write(2)
    assert w.tolist() == [1, 2]


def test_other_writes_are_differentiable():
    w, total = leaf([1, 2, 3]), dk.zeros(3, "f4", split=0)
    total += w
    total *= total
    total[0] = w[2]
    total.sum().backward()
    assert_same(w.grad, np.array([0.0, 4, 7]))
    dk.add(1, dk.ones(3, "f4"), out=total)
    assert not total.requires_grad


def test_misuse_is_named():
    x = leaf([1, 2])
    with pytest.raises(RuntimeError, match="one real number"):
        (x * 2).backward()
    with pytest.raises(RuntimeError, match="shape"):
        (x * 2).backward([1, 2, 3])
    with pytest.raises(RuntimeError, match="does not require"):
        x.detach().sum().backward()
    with pytest.raises(RuntimeError, match="float and complex"):
        dk.arange(3).requires_grad_()
    with dk.no_grad():
        assert not (x * 2).requires_grad


def test_a_long_tape_needs_no_recursion():
    x = y = leaf([1])
    for _ in range(3000):
        y = y + 1
    y.backward()
    assert x.grad.tolist() == [1]


def test_the_tape_keeps_only_what_it_needs_until_backward():
    x = leaf([1, 2], None)
    needless, needed = x + 1, x + 2
    watched = [weakref.ref(t._data.blocks[0]) for t in (needless, needed)]
    loss = (needless * 3 + dk.sin(needed)).sum()
    gc.disable()
    try:
        del needless, needed
        assert [ref() is None for ref in watched] == [True, False]
        loss.backward()
        assert watched[1]() is None
    finally:
        gc.enable()


def simulate(wrap):
    dk.seed(3)
    own = dk.Generator(4)
    state, rate = leaf(np.linspace(0, 1, 7)), leaf(0.5, None)
    scale = rate * 2

    def step(u, v):
        noise = dk.normal(size=7, split=0) * dk.uniform(size=7, generator=own)
        u += dk.sin(v * scale) * noise
        return u, dk.roll(u, 1) * rate, u > 0

    u, v = state * 1, state * 2
    for _ in range(3):
        u, v, _ = wrap(lambda *s: wrap(step, *wrap(step, *s)[:2]), u, v)
    (u * v).sum().backward()
    return state.grad, rate.grad, dk.normal(size=2, generator=own) + dk.normal(size=2)


def test_recompute_repeats_draws_and_reaches_captured_tensors():
    for ours, plain in zip(simulate(dk.recompute), simulate(lambda fn, *xs: fn(*xs))):
        assert_close(ours, plain.numpy())


def test_recompute_keeps_only_the_inputs():
    x, inner = leaf([1, 2], None), []

    def fn(t):
        hidden = t * 2
        inner.append(weakref.ref(hidden._data.blocks[0]))
        return dk.sin(hidden)

    y = dk.recompute(fn, x)
    assert inner[0]() is None
    y.sum().backward()
    assert_close(x.grad, 2 * np.cos([2.0, 4.0]))


def test_recompute_notices_a_reassigned_capture():
    captured = leaf([1, 2]) * 1
    y = dk.recompute(lambda t: t * captured, leaf([3, 4]))
    captured = captured * 2
    with pytest.raises(RuntimeError, match="as arguments"):
        y.sum().backward()


def test_recompute_notices_a_changed_constant():
    u = leaf(np.ones(30))
    for t in range(2):
        u = dk.recompute(lambda v: v * (t + 2), u)  # noqa: B023
    with pytest.raises(RuntimeError, match="as arguments"):
        u.sum().backward()


def test_recompute_keeps_arguments_inside_containers_as_they_were():
    x, factor = leaf([1, 2]), dk.tensor(4.0)
    y = dk.recompute(lambda v, more: v * more["factors"][0], x, {"factors": [factor]})
    factor += 2
    y.sum().backward()
    assert x.grad.tolist() == [4, 4]


def test_gradients_reach_tensors_inside_lists():
    w = leaf(2, None)
    x = dk.zeros(3, split=0)
    x[:2] = [w, w * 2]
    (dk.mean([w * 2, w * 4]) + (dk.ones(2, split=0) * [[w, 1.0]]).sum() + x.sum()).backward()
    assert w.grad.item() == 7
    with pytest.raises(TypeError, match="no gradient"):
        dk.arange(0, w)


@pytest.mark.parametrize("values", [[2048, 1, -2048, 1], [6e4, 6e4, -6e4, -6e4]])
def test_float16_is_summed_over_shards_in_float32(values):
    x = dk.split_data(np.array(values, "f2")[:, None], 4)
    for op in (dk.multiply, dk.matmul, lambda x, w: w[dk.zeros_like(x, int)] * x):
        w = dk.ones(1, "f2", requires_grad=True)
        result = op(x, w)
        result.backward(dk.ones_like(result))
        assert_same(w.grad, np.array([sum(values)], "f2"))
    windows = dk.split_data(np.fliplr(np.diag(values)).astype("f2"), 4)
    assert dk.fold(windows, 0, 7)[3].item() == sum(values)


def test_slices_add_their_gradients_without_touching_a_shared_one():
    """`+` hands one gradient to both operands, and a slice's is then added to it in place."""
    seed = np.arange(12.0).reshape(6, 2)
    for x in layouts(np.ones((6, 2))):
        w, given = x.detach().requires_grad_(), dk.zeros_like(x) + seed
        y = x.requires_grad_() * 1
        parts = y[1:], y[:-2, ::-1], y[6:], y[2:4]
        found = dk.grad([*(part.sum() for part in parts), y + w], [x, w], [None] * 4 + [given])
        assert_same(found[0], seed + np.array([1, 2, 3, 3, 1, 1])[:, None])
        assert_same(found[1], seed)
        assert_same(given, seed)
