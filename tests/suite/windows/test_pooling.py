"""Pooling and convolutions, for whose windows a CPU has kernels of its own."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import distkit as dk
from distkit.ops.windows import pooling, products, reducing, strided
from support.arrays import assert_close, assert_same, layouts

# The shape, and for each axis with windows: the axis, their size and their step.
IMAGES = {
    "1-D": ((3, 2, 61), [(2, 3, 3)]),
    "1-D with overlaps": ((40, 3), [(0, 5, 2)]),
    "2-D": ((3, 2, 12, 11), [(2, 2, 2), (3, 2, 2)]),
    "2-D with overlaps": ((2, 2, 9, 12), [(2, 3, 1), (3, 3, 2)]),
    "2-D with gaps, channels last": ((2, 13, 12, 3), [(1, 2, 3), (2, 3, 4)]),
    "3-D": ((2, 6, 7, 6), [(1, 2, 2), (2, 2, 1), (3, 3, 3)]),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch, mesh):
    monkeypatch.setitem(strided.PART_SIZE, mesh.devices[0].kind, 200)
    monkeypatch.setattr(reducing, "LEAST_SIZE", 2)


@pytest.fixture
def swept(monkeypatch, mesh):
    """The set of the kernels' uses, which a test can check: its values alone would not tell."""
    uses = set()

    def watch(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args: uses.add((name, args[3:])) or function(*args)
        )

    watch(pooling, "swept_copy")
    watch(pooling, "sweep_into")
    watch(products, "multiply_into")
    yield uses
    # Every rank works on a replicated tensor, and each test has one.
    pools = {("swept_copy", ()), ("sweep_into", ())}
    convolves = {("multiply_into", (False,)), ("multiply_into", (True,))}
    assert uses in ([pools, convolves] if mesh.devices[0].kind == "cpu" else [set()])


def slid(x, windows):
    axes, sizes, steps = zip(*windows)
    if isinstance(x, dk.Tensor):
        return dk.sliding_window_view(x, sizes, axes, step=steps)
    every = dict(zip(axes, steps))
    view = sliding_window_view(x, sizes, axes)
    return view[tuple(slice(None, None, every.get(axis)) for axis in range(x.ndim))]


def added_back(values, places, like):
    total = np.zeros(like.size, like.dtype)
    with np.errstate(invalid="ignore"):
        np.add.at(total, places, values)
    return total.reshape(like.shape)


def sprinkled(rng, a, values):
    a.flat[rng.choice(a.size, len(values), replace=False)] = values
    return a


@pytest.mark.parametrize(("name", "dtype"), [("max", "float32"), ("min", "float64")])
@pytest.mark.parametrize("image", IMAGES)
def test_pooling(image, name, dtype, swept):
    (shape, windows), rng = IMAGES[image], np.random.default_rng(0)
    a = rng.integers(-2, 3, shape).astype(dtype)
    a = sprinkled(rng, a, [np.nan, np.nan, np.inf, -np.inf, -0.0])
    backwards = np.s_[..., :: -1 if name == "min" else 1]
    places = slid(np.arange(a.size).reshape(shape)[backwards], windows)
    terms, taps = a.reshape(-1)[places], tuple(range(a.ndim, places.ndim))
    best = getattr(terms, name)(taps, keepdims=True)
    grad = sprinkled(rng, rng.normal(size=best.shape).astype(dtype), [np.inf, np.nan])
    wins = (terms == best) | np.isnan(terms)
    shares = np.where(wins, grad / wins.sum(taps, keepdims=True), 0)
    for x in layouts(a):
        found = getattr(slid(x.requires_grad_()[backwards], windows), name)(taps)
        assert_same(found, best.squeeze(taps))
        found.backward(grad.squeeze(taps))
        assert_close(x.grad, added_back(shares, places, a))


def test_ties_in_several_shards_share_the_gradient(swept):
    a = np.random.default_rng(1).integers(0, 3, (6, 30, 4)).astype("float32")
    wins = a == a.max((0, 2), keepdims=True)
    for x in layouts(a):
        x.requires_grad_().max((0, 2)).sum().backward()
        assert_close(x.grad, wins / wins.sum((0, 2), "float32", keepdims=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("image", [name for name in IMAGES if "overlaps" in name] + ["3-D"])
def test_convolutions(image, dtype, swept):
    (shape, windows), rng = IMAGES[image], np.random.default_rng(2)
    a = rng.integers(-3, 4, shape).astype(dtype)
    places, count = slid(np.arange(a.size).reshape(shape), windows), len(windows)
    terms, kept = a.reshape(-1)[places], list(range(a.ndim))
    b = rng.integers(-3, 4, (*places.shape[a.ndim :], 5)).astype(dtype)
    grad = rng.integers(-3, 4, (*places.shape[: a.ndim], 5)).astype(dtype)
    for x in layouts(a):
        filters = dk.tensor(b).requires_grad_()
        found = dk.tensordot(slid(x.requires_grad_(), windows), filters, count)
        assert_same(found, np.tensordot(terms, b, count))
        found.backward(grad)
        assert_same(filters.grad, np.tensordot(terms, grad, (kept, kept)))
        assert_same(x.grad, added_back(np.tensordot(grad, b, (-1, -1)), places, a))


def unaligned(a):
    return np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1).reshape(a.shape)


def swapped(a):
    return a.astype(a.dtype.newbyteorder())


@pytest.mark.parametrize("stored", [unaligned, swapped, lambda a: swapped(swapped(a))])
def test_the_way_in_which_the_input_is_stored_changes_nothing(stored):
    def results(a):
        x = dk.split_data(a, 2, copy=False).requires_grad_()
        best = slid(x, [(1, 2, 2)]).max(-1)
        filtered = slid(x, [(1, 3, 1)]) @ np.ones((3, 5), "float32")
        (best.sum() + filtered.sum()).backward()
        return best, filtered, x.grad

    a = np.random.default_rng(3).integers(-3, 4, (8, 30)).astype("float32")
    for found, expected in zip(results(stored(a)), results(a)):
        assert_same(found, expected.numpy())
