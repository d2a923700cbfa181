"""Extremes and variances of windows, which take a time logarithmic in the windows' size."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import distkit as dk
from distkit.ops.windows import reducing, strided, variance
from support.arrays import assert_close, assert_same, random_split


@pytest.fixture
def small_tiles(monkeypatch, mesh):
    monkeypatch.setitem(strided.PART_SIZE, mesh.devices[0].kind, 200)
    monkeypatch.setattr(reducing, "LEAST_SIZE", 2)
    monkeypatch.setattr(variance, "DIRECT_TERMS", 0)


def random_windows(rng, a):
    """A leaf, its windows, where in `a` each of their elements lies, and some axes to reduce."""
    axes = rng.integers(0, 2, rng.integers(1, 3)).tolist()
    sizes, steps = rng.integers(1, 8, len(axes)).tolist(), rng.integers(1, 4, len(axes)).tolist()
    x, places = random_split(rng, a).requires_grad_(), np.arange(a.size).reshape(a.shape)
    for size, axis, step in zip(sizes, axes, steps):
        every = (slice(None),) * axis + (slice(None, None, step),)
        places = sliding_window_view(places, size, axis)[every]
    windows, order = (
        dk.sliding_window_view(x, sizes, axes, step=steps),
        rng.permutation(places.ndim),
    )
    reduced = rng.choice(places.ndim, rng.integers(1, 4), replace=False)
    return x, windows.transpose(*order), places.transpose(order), tuple(reduced.tolist())


def added_back(values, places, like):
    total = np.zeros(like.size, values.dtype)
    np.add.at(total, places, values)
    return total.reshape(like.shape)


@pytest.mark.parametrize("seed", range(30))
def test_extremes_with_ties_and_nans(seed, small_tiles):
    rng, name = np.random.default_rng(seed), ("max", "min")[seed % 2]
    a = rng.integers(-9, 9, (25, 24, 2)).astype(float)
    a[rng.random(a.shape) < (seed % 3 == 0) * 0.02] = np.nan
    x, windows, places, axes = random_windows(rng, a)
    terms = a.reshape(-1)[places]
    best, found = getattr(terms, name)(axes, keepdims=True), getattr(windows, name)(axes)
    assert_same(found, best.squeeze(axes))
    grad, wins = rng.normal(size=best.shape), (terms == best) | np.isnan(terms)
    grad.flat[0] = np.inf if seed % 5 == 0 else 1
    found.backward(grad.squeeze(axes))
    shares = np.where(wins, grad / wins.sum(axes, keepdims=True), 0)
    assert_close(x.grad, added_back(shares, places, a))
    for axis in (axes[0], None):
        assert_same(getattr(dk, f"arg{name}")(windows, axis), getattr(terms, f"arg{name}")(axis))


@pytest.mark.parametrize("seed", range(20))
def test_variances(seed, small_tiles):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(25, 24, 2)) * (1 if seed % 4 else np.exp(1j * rng.random((25, 24, 2))))
    x, windows, places, axes = random_windows(rng, a)
    terms, found = a.reshape(-1)[places], windows.var(axes, keepdims=True)
    assert_close(found, terms.var(axes, keepdims=True))
    grad = rng.normal(size=found.shape)
    found.backward(grad)
    slopes = 2 * (terms - terms.mean(axes, keepdims=True)) * grad * grad.size / terms.size
    assert_close(x.grad, added_back(slopes, places, a))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_sliced_windows_of_every_kind_of_dtype(dtype, small_tiles):
    a = np.random.default_rng(0).integers(0, 4, 127).astype(dtype)
    windows, terms = dk.unfold(dk.split_data(a, 1), 0, 21), sliding_window_view(a, 21)
    for index in (np.s_[:], np.s_[:, ::-1], np.s_[::3, ::-2], np.s_[::2, 1::4]):
        for name in ("max", "argmin", "argmax", "var"):
            for axis in (0, 1):
                assert_close(getattr(windows[index], name)(axis), getattr(terms[index], name)(axis))


def test_short_rows_of_a_plain_tensor(small_tiles):
    a = np.random.default_rng(0).integers(0, 5, (30, 2, 9, 2)).astype("float32")
    x, best = dk.split_data(a).requires_grad_(), a.max((1, 3), keepdims=True)
    found = x.max((1, 3), keepdims=True)
    assert_same(found, best)
    found.sum().backward()
    assert_close(x.grad, (a == best) / (a == best).sum((1, 3), "float32", keepdims=True))


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e12)])
def test_an_offset_a_spike_or_a_flat_stretch_costs_no_digits(dtype, offset):
    noise = np.random.default_rng(0).normal(size=2000)
    noise[100], noise[1200:1700] = 1e6, 0.1
    a = (noise + offset).astype(dtype)
    x, exact = dk.split_data(a).requires_grad_(), sliding_window_view(a - np.float64(offset), 300)
    found = dk.unfold(x, 0, 300).std(1)
    flat = np.ptp(exact, axis=1) == 0
    # The mean is rounded at the offset's magnitude, and its error counts squared.
    np.testing.assert_allclose(found.numpy()[~flat], exact.std(1)[~flat], 1e-6, 2e-4)
    assert flat.any() and not found.numpy()[flat].any()
    found[flat].sum().backward()
    assert_same(x.grad, np.zeros_like(a))


@pytest.mark.parametrize("name", ["max", "argmin", "std"])
def test_windows_of_ten_billion_terms_in_all(name):
    """Term by term, this would outlast the test's time limit."""
    size, count = 100_001, 100_000
    x = dk.split_data(np.arange(size + count - 1, dtype="float32"), 1).requires_grad_()
    found = getattr(dk.unfold(x, 0, size), name)(1)
    wanted = {"max": np.arange(count) + size - 1, "argmin": 0, "std": np.arange(size).std()}[name]
    np.testing.assert_allclose(found.numpy(), wanted, 1e-6)
    if found.requires_grad:
        found.sum().backward()
        assert x.grad.sum().item() == pytest.approx(count * (name == "max"), abs=0.1)
