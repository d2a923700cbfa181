"""The window kernel on plain arrays: every CPU path, against NumPy and exact sums."""

import itertools
import math
import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from distkit.core.devices.cpu import HOST
from distkit.engine.kernels import _window, window
from distkit.engine.kernels.window import Term, Window, add_terms
from distkit.engine.storage.formulas import Formula
from distkit.ops.windows import strided
from distkit.ops.windows import sums as window_sums
from distkit.ops.windows.sums import overlap_add, sum_terms, window_sum

DTYPES = ["float32", "float64", "int64", "complex64", "complex128"]


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order, so a missing or doubled term cannot hide."""
    values = rng.integers(-9, 10, shape).astype(dtype)
    return values + 1j * rng.integers(-9, 10, shape).astype(dtype) if "c" in dtype else values


def restless(rng, x):
    """The same values in memory of another order, with gaps and reversals."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 1, -1, 2], x.ndim)
    room = np.zeros([x.shape[i] * abs(steps[i]) for i in order], x.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    return view


def random_windows(rng):
    """A shape with one axis long enough for several tiles, and windows along some axes."""
    shape = rng.integers(1, 7, rng.integers(1, 4))
    shape[rng.integers(len(shape))] = rng.choice([9, 70, 600, 1300])
    windows = []
    for axis in rng.permutation(len(shape))[: rng.integers(1, 3)].tolist():
        size = min(shape[axis], rng.choice([1, 2, 3, 5, 8, 17, 40, 75, 300]))
        windows.append(Window(axis, int(size), int(rng.choice([1, 1, 1, 2, 3, 20]))))
    return tuple(shape.tolist()), windows


def slide(x, windows):
    axes, sizes, _ = zip(*windows)
    steps = {axis: step for axis, _, step in windows}
    view = sliding_window_view(x, sizes, axes)
    return view[tuple(slice(None, None, steps.get(axis, 1)) for axis in range(x.ndim))]


def scattered(values, shape, windows):
    total = np.zeros(math.prod(shape), values.dtype)
    np.add.at(total, slide(np.arange(total.size).reshape(shape), windows).ravel(), values.ravel())
    return total.reshape(shape)


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture(params=["as shipped", "tiny limits"])
def limits(request, monkeypatch):
    """Small arrays then also take the ways that are meant for large ones."""
    if request.param == "tiny limits":
        monkeypatch.setitem(strided.PART_SIZE, "cpu", 3000)
        monkeypatch.setitem(window_sums.SUMS_AT_ONCE, "cpu", 500)
        monkeypatch.setattr(window_sums, "SHARING_TERMS", 8)
        monkeypatch.setattr(window_sums, "SHARED_RUN", 6)
        monkeypatch.setattr(window_sums, "CACHED_TERMS", 100)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_over_any_axes(dtype, limits):
    rng = np.random.default_rng(1)
    for _ in range(80):
        shape, windows = random_windows(rng)
        view = slide(restless(rng, whole_numbers(rng, shape, dtype)), windows)
        view = view[tuple(slice(None, None, s) for s in rng.choice([1, 1, 1, -1, 3], view.ndim))]
        axes = tuple(np.flatnonzero(rng.random(view.ndim) < 0.5).tolist())
        same(window_sum(HOST, view, axes, view.dtype), view.sum(axes))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint64", "float16", "float32"])
@pytest.mark.parametrize("into", ["bool", "int8", "uint64", "float32", "complex128"])
def test_sums_convert_as_numpy_does(dtype, into):
    x = np.random.default_rng(2).integers(0, 120, (40, 6)).astype(dtype)
    view = sliding_window_view(x[::-1, ::2], 9, 0)
    same(window_sum(HOST, view, (2,), np.dtype(into)), view.sum(2, into))


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_and_gaps(dtype, limits):
    rng = np.random.default_rng(3)
    for _ in range(40):
        shape, windows = random_windows(rng)
        a = slide(whole_numbers(rng, shape, dtype), windows)
        b = whole_numbers(rng, [rng.choice([1, length]) for length in a.shape], dtype)
        pair = a, np.broadcast_to(b, a.shape)
        axes = tuple(np.flatnonzero(rng.random(a.ndim) < 0.5).tolist())
        gaps = ((a - b).real ** 2 + (a - b).imag ** 2).sum(axes)
        np.testing.assert_allclose(sum_terms(HOST, Term.SQUARED_GAP, pair, axes), gaps, rtol=1e-5)
        if "c" not in dtype:
            same(sum_terms(HOST, Term.PRODUCT, pair, axes), (a * b).sum(axes))


@pytest.mark.parametrize("dtype", DTYPES)
def test_overlap_add(dtype, limits):
    rng = np.random.default_rng(4)
    for _ in range(50):
        shape, windows = random_windows(rng)
        full = slide(np.empty(shape), windows).shape
        stored = [1 if rng.random() < 0.4 else length for length in full]
        values = np.broadcast_to(restless(rng, whole_numbers(rng, stored, dtype)), full)
        expected = scattered(values, shape, windows)
        same(overlap_add(HOST, Formula.of(values), shape, windows), expected)
        in_parts = Formula(full, values.dtype, values.__getitem__)
        same(overlap_add(HOST, in_parts, shape, windows), expected)


@pytest.mark.parametrize("steps", [(1, 1), (3, 2), (30, 1)])
def test_overlap_add_of_one_value_per_patch(steps):
    shape, windows = (70, 3, 50), [Window(2, 20, steps[0]), Window(0, 17, steps[1])]
    full = slide(np.empty(shape), windows).shape
    one_each = whole_numbers(np.random.default_rng(7), (*full[:3], 1, 1), "float32")
    values = np.broadcast_to(one_each, full)
    same(overlap_add(HOST, Formula.of(values), shape, windows), scattered(values, shape, windows))


@pytest.mark.parametrize("along", [False, True])
@pytest.mark.parametrize("lane_axis", [0, 1])
def test_any_axis_can_be_vectorised_either_way(lane_axis, along, monkeypatch):
    monkeypatch.setattr(window, "_cpu_plan", lambda axes, _: (np.array(axes), lane_axis, along))
    rng = np.random.default_rng(5)
    for size, step in itertools.product([1, 5, 600], [1, 3, 7]):
        shape, windows = (1100, 8), [Window(0, size, step), Window(1, 2, 3)]
        a, b = whole_numbers(rng, (2, *slide(np.empty(shape), windows).shape, 2), "float32")
        expected = scattered((a * b).sum(-1), shape, windows)
        same(add_terms(HOST, Term.PRODUCT, [a, b], shape, windows), expected)


@pytest.mark.parametrize("size", [3, 30, 64, 100, 1000, 5000])
@pytest.mark.parametrize("gap", [1, -3])
def test_nan_and_infinity_stay_in_their_windows(size, gap):
    x = np.ones(30_000 * abs(gap), np.float32)[::gap]
    x[[100, 7000, 7010, 20_000]] = np.nan, np.inf, -np.inf, np.inf
    view = sliding_window_view(x, size)
    with np.errstate(invalid="ignore"):
        same(window_sum(HOST, view, (1,), x.dtype), view.sum(1))
        covering = sliding_window_view(np.pad(x, size - 1), size).sum(1)
    spread = Formula.of(np.broadcast_to(x[:, None], (len(x), size)))
    same(overlap_add(HOST, spread, covering.shape, [Window(0, size, 1)]), covering)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size, step", [(64, 1), (3000, 1), (200_000, 1), (200_000, 999)])
def test_long_sums_lose_only_a_few_roundings(dtype, size, step):
    """Equal terms are the worst case of a sum in turn, which would lose thousands."""
    x = np.full(size + 2000, 0.1, dtype)
    view, exact = sliding_window_view(x, size)[::step], math.fsum(x[:size])
    direct = add_terms(HOST, Term.VALUE, [view], (len(view),))
    for sums in (direct, window_sum(HOST, view, (1,), x.dtype)):
        assert np.abs(sums.astype(float) / exact - 1).max() < 4 * np.finfo(dtype).eps


def rounded_results():
    rng = np.random.default_rng(6)
    for dtype, _ in itertools.product(["float32", "float64"], range(25)):
        shape, windows = random_windows(rng)
        a = slide(rng.standard_normal(shape).astype(dtype), windows)
        b = rng.standard_normal([rng.choice([1, length]) for length in a.shape]).astype(dtype)
        for term in Term:
            arrays = [a, np.broadcast_to(b, a.shape)] if term else [a]
            yield add_terms(HOST, term, arrays, a.shape[: len(shape)]).tobytes()
            yield add_terms(HOST, term, arrays, shape, windows).tobytes()


@pytest.mark.parametrize("path", ["avx512", "avx2"])
def test_every_path_gives_the_portable_bits(path, monkeypatch):
    if path not in _window.paths():
        pytest.skip(f"this processor has no {path}")
    monkeypatch.setattr(window, "cpu_kernel", lambda: "portable")
    expected = list(rounded_results())
    monkeypatch.setattr(window, "cpu_kernel", lambda: path)
    assert list(rounded_results()) == expected


def test_other_threads_run_during_the_kernel():
    """Only a thread that runs meanwhile can see the first sum written and the last one not."""
    x, out = np.ones(2**20 + 4095, np.float32), np.zeros(2**20, np.float32)
    axes = np.array([[2**20, 2**20, 1, 1, 4, 4, 0, 0, 0], [1, 4096, 1, 0, 0, 4, 0, 4, 0]])
    arguments = ("portable", "f", Term.PRODUCT, out, x, x, axes, 0, False)
    worker = threading.Thread(target=_window.add_terms, args=arguments)
    worker.start()
    seen = set()
    while worker.is_alive():
        seen.add(tuple(out[:: len(out) - 1].tolist()))
    assert (4096, 0) in seen
