import numpy as np
import pytest
from scipy.special import logsumexp

import distkit as dk
from distkit.engine.storage import ordered
from support.arrays import assert_close, assert_gradients, assert_same, layouts


def test_mean_is_not_the_mean_of_means():
    assert dk.split_data(np.arange(12).reshape(3, 4), 2).mean().item() == 5.5


def test_variance_survives_a_large_offset():
    assert dk.split_data(1e9 + np.arange(5), 3).var().item() == 2


def test_argmax_takes_the_first_of_equals():
    assert dk.split_data([1, 7, 7, 7], 4).argmax().item() == 1


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_nan_wins_and_extreme_values_count(name):
    for a in (
        np.array([[1, np.nan, 3], [np.nan, 0, 2], [0, np.nan, 9]]),
        np.full((3, 2), -np.inf),
        np.full((3, 2), 127, "i1"),
        np.array([[1 + 1j, 1], [1 - 1j, 2j]]),
    ):
        for x in layouts(a):
            for axis in (None, 0, 1):
                assert_same(getattr(x, name)(axis), getattr(a, name)(axis))


def test_small_integers_wrap_as_in_numpy():
    a = np.full((6, 300), 100, "i1")
    assert_same(dk.split_data(a).sum(0, dtype="i1"), a.sum(0, dtype="i1"))


def test_float16_accumulates_in_float32():
    x = dk.ones((5000, 2), "f2", split=0)
    assert x.sum(0).tolist() == x.cumsum(0)[-1].tolist() == [5000, 5000]
    assert (x * 100).mean().item() == 100


def test_a_rank_without_rows_gets_the_same_dtype_and_shape():
    a = np.arange(3, dtype="i1").reshape(1, 3)
    x = dk.split_data(a, 1)
    for call in (np.sum, np.mean, np.max, np.var, np.cumsum, np.argmax, np.any):
        for axis in (0, 1):
            assert_close(call(x, axis=axis), call(a, axis=axis))


@pytest.mark.parametrize("shards", [2, 7])
@pytest.mark.parametrize("least_slot", [0, 1 << 30], ids=["shared memory", "messages"])
def test_a_large_sum_follows_the_pairwise_tree(shards, least_slot, monkeypatch):
    monkeypatch.setattr(ordered, "_LEAST_SLOT_BYTES", least_slot)
    # Several rounds, the last of them short.
    monkeypatch.setattr(ordered, "SLICE_BYTES", {"cpu": 1 << 17, "cuda": 1 << 17})

    def tree(rows):
        half = 1 << (len(rows) - 1).bit_length() >> 1
        return tree(rows[:half]) + tree(rows[half:]) if half else rows[0]

    for width in (5, 450_001):
        a = np.random.default_rng(0).normal(size=(shards, width)).astype("f4")
        assert_same(dk.split_data(a, shards).sum(0), tree(a))


def test_logsumexp():
    a = np.array([[1000.0, 1001], [-np.inf, -np.inf], [np.inf, 0], [-1000, -1001]])
    for x in layouts(a):
        for axis in (None, 0, 1):
            assert_close(dk.logsumexp(x, axis, keepdims=True), logsumexp(a, axis, keepdims=True))
    assert dk.logsumexp(dk.zeros(0, split=0)).item() == -np.inf


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_gradients(axis):
    rng = np.random.default_rng(0)
    for dtype in (float, complex):
        a = rng.normal(size=(4, 3)) * np.exp(1j * rng.normal(size=3) if dtype is complex else 0)
        assert_gradients(lambda x: x.std(axis, ddof=1), lambda v: v.std(axis, ddof=1), [a], rng)
    assert_gradients(
        lambda x: x.logsumexp(axis), lambda v: logsumexp(v, axis), [a.real.copy()], rng
    )


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fft_values_and_gradients(name):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 5)) + (0 if name == "rfft" else 1j * rng.normal(size=(2, 5)))
    for n, norm in ((None, None), (4, "ortho"), (11, "forward")):

        def ours(x, n=n, norm=norm):
            return getattr(dk.fft, name)(dk.split_data(x, 3), n, norm=norm)

        assert_gradients(
            ours, lambda v, n=n, norm=norm: getattr(np.fft, name)(v, n, norm=norm), [a], rng
        )
    single = a.astype("f4" if name == "rfft" else "c8")
    transformed = getattr(dk.fft, name)(dk.split_data(single, 3, 1), axis=0)
    assert_close(transformed, getattr(np.fft, name)(single, axis=0))
    assert_close(getattr(dk.fft, name)(dk.split_data(a), axis=0), getattr(np.fft, name)(a, axis=0))


def test_matmul_for_every_pair_of_layouts():
    a, b = np.arange(12.0).reshape(3, 4), np.arange(8.0).reshape(4, 2)
    probe = np.arange(6.0).reshape(3, 2)
    for x in layouts(a):
        for y in layouts(b):
            x.requires_grad_().grad = None
            product = x @ y.requires_grad_()
            assert product.split == (0 if x.split == 0 else 1 if y.split == 1 else None)
            assert_same(product, a @ b)
            product.backward(probe)
            assert_same(x.grad, probe @ b.T)
            assert_same(y.grad, a.T @ probe)


@pytest.mark.parametrize(
    ("method", "extra"), [("reduce", ()), ("accumulate", ()), ("reduceat", ([0, 2],))]
)
def test_a_ufunc_methods_out_must_have_the_results_shape(method, extra):
    values = np.arange(12.0).reshape(4, 3)
    x, call = dk.split_data(values), getattr(np.add, method)
    expected = call(values, *extra)
    out = dk.zeros(expected.shape, split=0)
    assert call(x, *extra, out=out) is out
    np.testing.assert_array_equal(out.numpy(), expected)
    with pytest.raises(ValueError, match="the result has shape"):
        call(x, *extra, out=dk.zeros((2, *expected.shape)))
