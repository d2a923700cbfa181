"""unfold, sliding_window_view and fold, and the ops that work on windows without expanding them."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import distkit as dk
from distkit.ops.windows import strided
from distkit.ops.windows import sums as window_sums
from support.arrays import assert_close, assert_same, layouts, random_counts, random_split

A = np.array([[-1, 2, 3, 5], [0, 4, 6, 7], [10, 3, 2, -5]])


def unfolded(a, axis, size, step=1):
    starts = range(0, a.shape[axis] - size + 1, step)
    return np.stack([a.take(range(start, start + size), axis) for start in starts])


def slid(a, sizes, axes, steps):
    for size, axis, step in zip(sizes, axes, steps):
        a = sliding_window_view(a, size, axis)[(slice(None),) * axis + (slice(None, None, step),)]
    return a


def added_back(values, shape, slide):
    """The adjoint of `slide`: each value is added to the element that it was read from."""
    total = np.zeros(math.prod(shape), values.dtype)
    np.add.at(total, slide(np.arange(total.size).reshape(shape)), values)
    return total.reshape(shape)


def sample(rng, shape, dtype="float64"):
    """Whole numbers, so that sums are exact."""
    real, imag = rng.integers(-5, 6, (2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def random_case(rng):
    shape = tuple(rng.integers(1, 10, rng.integers(1, 4)).tolist())
    axis = int(rng.integers(len(shape)))
    return shape, (axis, int(rng.integers(1, shape[axis] + 1)), int(rng.integers(1, 5)))


@pytest.mark.parametrize(
    "args, expected",
    [
        ((0, 2, 1), [[[-1, 2, 3, 5], [0, 4, 6, 7]], [[0, 4, 6, 7], [10, 3, 2, -5]]]),
        ((1, 3, 1), [[[-1, 2, 3], [0, 4, 6], [10, 3, 2]], [[2, 3, 5], [4, 6, 7], [3, 2, -5]]]),
        ((1, 2, 2), [[[-1, 2], [0, 4], [10, 3]], [[3, 5], [6, 7], [2, -5]]]),
        ((-1, 4, 2**70), [A.tolist()]),
    ],
)
def test_known_cases(args, expected):
    assert_same(dk.unfold(A, *args), np.array(expected))
    for x in layouts(A):
        assert_same(x.unfold(*args), np.array(expected))
        assert x.unfold_(*args) is x
        assert_same(x, np.array(expected))


def test_windows_wider_than_a_shard():
    x = dk.split_data(np.arange(8.0), 4).requires_grad_()
    windows = dk.unfold(x, 0, 5)
    assert (windows.split, windows.counts) == (0, (2, 2, 0, 0))
    windows.sum().backward()
    assert_same(x.grad, np.array([1.0, 2, 3, 4, 4, 3, 2, 1]))
    assert x.grad.counts == x.counts


def test_a_halo_spans_many_and_empty_shards():
    a = np.arange(24.0).reshape(12, 2)
    windows = dk.unfold(dk.split_data(a, counts=[0, 1, 1, 0, 0, 2, 1, 0, 1, 6, 0]), 0, 8, 2)
    assert windows.counts == (0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0)
    assert_same(windows, unfolded(a, 0, 8, 2))


def test_two_rows_on_four_shards():
    x = dk.split_data(A[:2], 4)
    assert_same(dk.unfold(x, 0, 2), A[None, :2])
    windows = dk.unfold(x, 1, 2)
    assert (windows.split, windows.counts) == (1, (1, 1, 0, 0))
    assert_same(dk.fold(windows, 1, 4), A[:2] * [1, 2, 2, 1])


def test_an_empty_axis_beside_the_windows():
    for x in layouts(np.ones((5, 0))):
        windows = dk.unfold(x.requires_grad_(), 0, 3)
        assert_same(dk.fold(windows, 0, 5), np.ones((5, 0)))
        assert_same(windows @ np.ones(0), np.zeros((3, 3)))
        windows.sum().backward()
        assert_same(x.grad, np.ones((5, 0)))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda x: x.unfold(0, 0), ValueError, "size=0"),
        (lambda x: x.unfold(0, 2, 0), ValueError, "step=0"),
        (lambda x: x.unfold(0, 2, -1), ValueError, "step=-1"),
        (lambda x: x.unfold_(0, 4), ValueError, "size=4 exceeds length 3 of axis 0"),
        (lambda x: x.unfold(2, 1), np.exceptions.AxisError, "axis 2"),
        (lambda x: x.unfold(0, 1.5), TypeError, "integer"),
        (lambda x: dk.sliding_window_view(x, 2), ValueError, "an entry for each"),
        (lambda x: dk.sliding_window_view(x, (2, 2), step=(1,)), ValueError, "an entry for each"),
        (lambda x: dk.sliding_window_view(x, (2, 3), (0, 0)), ValueError, "exceeds length 2"),
        (lambda x: dk.fold(x, 0, 7), ValueError, "holds 4 windows of size 4 at step 1, not 3"),
        (lambda x: dk.fold(x, 0, 3), ValueError, "exceeds length 3"),
        (lambda x: dk.fold(x, 0, 6, 0), ValueError, "step=0"),
        (lambda x: dk.fold(x, 1, 6), np.exceptions.AxisError, "axis 1"),
        (lambda x: dk.fold(x[0], 0, 6), ValueError, "at least 2 axes"),
    ],
)
def test_bad_arguments_change_nothing(call, error, words):
    x = dk.split_data(A)
    with pytest.raises(error, match=words):
        call(x)
    assert_same(x, A)


def test_unfold_and_fold_are_adjoint():
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape, (axis, size, step) = random_case(rng)
        a = sample(rng, shape)
        x, expected = random_split(rng, a).requires_grad_(), unfolded(a, axis, size, step)
        windows, g = dk.unfold(x, axis, size, step), sample(rng, expected.shape)
        assert_same(windows, expected)
        windows.backward(g)
        back = added_back(g, shape, lambda i, given=(axis, size, step): unfolded(i, *given))
        assert_same(x.grad, back)

        y = random_split(rng, g).requires_grad_()
        folded = dk.fold(y, axis, shape[axis], step)
        assert_same(folded, back)
        folded.backward(a)
        assert_same(y.grad, expected)


def test_fold_comes_out_balanced():
    folded = dk.fold(dk.split_data(np.ones((4, 3)), counts=[0, 4, 0]), 0, 10, 2)
    assert folded.counts == (4, 3, 3)
    assert_same(folded, np.array([1.0, 1, 2, 1, 2, 1, 2, 1, 1, 0]))


def test_sliding_window_view_has_numpys_layout():
    rng = np.random.default_rng(1)
    for _ in range(25):
        a = sample(rng, (19, 19, 2))
        axes = rng.integers(0, 2, rng.integers(1, 3)).tolist()
        sizes, steps = rng.integers(1, 5, (2, len(axes))).tolist()
        x, expected = random_split(rng, a).requires_grad_(), slid(a, sizes, axes, steps)
        windows, g = dk.sliding_window_view(x, sizes, axes, step=steps), sample(rng, expected.shape)
        assert_same(windows, expected)
        windows.backward(g)
        back = added_back(g, a.shape, lambda i, given=(sizes, axes, steps): slid(i, *given))
        assert_same(x.grad, back)
    assert_same(
        np.lib.stride_tricks.sliding_window_view(x, (2, 3, 1)),
        slid(a, (2, 3, 1), (0, 1, 2), (1, 1, 1)),
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex64"])
def test_every_kind_of_dtype(dtype):
    rng = np.random.default_rng(2)
    a = np.abs(sample(rng, (30, 2), "int64") * 9).astype(dtype)
    windows, expected = dk.unfold(dk.split_data(a, counts=[9, 0, 21]), 0, 7), unfolded(a, 0, 7)
    assert_same(dk.fold(windows, 0, 30), added_back(expected, a.shape, lambda i: unfolded(i, 0, 7)))
    for axis in (1, 0, None):
        assert_same(windows.sum(axis), expected.sum(axis))
        assert_close(windows.mean(axis), expected.mean(axis))
    assert_close(windows.std(1), expected.std(1))
    for other in (a[:2], np.float64([0.5, 2]), np.ones((2, 11), dtype)):
        assert_close(windows @ other, expected @ other)


# Each takes windows of shape (H, W, 3, 4), and weights of the shape beside it.
ON_WINDOWS = {
    "sum": (lambda w, v: w.sum((2, 3)) * v, ()),
    "mean over windows": (lambda w, v: w.mean((0, 3), keepdims=True) * v, ()),
    "two uses": (lambda w, v: w.mean(2) * v + w.sum(2) + (w * w).sum(2), ()),
    "var": (lambda w, v: w.var((2, 3), ddof=1) * v, ()),
    "std": (lambda w, v: w.std((0, 1)) * v, ()),
    "vector": (lambda w, v: w @ v, (4,)),
    "vector first": (lambda w, v: v @ w, (3,)),
    "narrow matrix": (lambda w, v: w @ v, (4, 2)),
    "wide matrix": (lambda w, v: v @ w, (11, 3)),
    "stack": (lambda w, v: w @ v, (6, 4, 2)),
    "filter": (lambda w, v: np.tensordot(w, v, 2), (3, 4)),
    "filters": (lambda w, v: np.tensordot(v, w, [(2, 1), (3, 2)]), (10, 3, 4)),
    "over windows": (lambda w, v: np.tensordot(v, w, (0, 0)), (7, 2)),
    "transposed": (lambda w, v: np.dot(w.transpose(3, 0, 1, 2), v), (3,)),
    "with itself": (lambda w, v: np.tensordot(w, w, [(0, 1), (0, 1)]) * v, ()),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", ON_WINDOWS)
def test_ops_on_windows_and_their_gradients(name, dtype, monkeypatch):
    monkeypatch.setitem(strided.PART_SIZE, dk.get_mesh().devices[0].kind, 150)
    rng, (op, weights) = np.random.default_rng(3), ON_WINDOWS[name]
    a, b = sample(rng, (9, 14), dtype), sample(rng, weights, dtype)

    def plain(a, b):
        return op(slid(a, (3, 4), (0, 1), (1, 2)), b)

    g, da, db = (sample(rng, x.shape, x.dtype) for x in (plain(a, b), a, b))
    for split in (None, 0, 1):
        x = dk.tensor(a)
        if split is not None:
            x = dk.split_data(a, batch_axis=split, counts=random_counts(rng, a.shape[split], 3))
        v = random_split(rng, b).requires_grad_()
        y = op(dk.sliding_window_view(x.requires_grad_(), (3, 4), step=(1, 2)), v)
        assert_close(y, plain(a, b), scale=100)
        y.backward(g)
        for grad, along_a, along_b in ((x.grad, da, 0), (v.grad, 0, db)):
            ahead, behind = (plain(a + h * along_a, b + h * along_b) for h in (1e-5, -1e-5))
            slope = np.vdot(grad.numpy(), along_a + along_b).real
            assert slope == pytest.approx(np.vdot(g, ahead - behind).real / 2e-5, 1e-6, 1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("channels", "filters", "step"), [(1, 4, 1), (5, 6, 1), (3, 20, 2)])
def test_a_convolution_in_several_tiles(channels_last, channels, filters, step, monkeypatch):
    monkeypatch.setitem(strided.PART_SIZE, dk.get_mesh().devices[0].kind, 200)
    rng = np.random.default_rng(4)
    shape, axes = ((3, 9, 8, channels), (1, 2)) if channels_last else ((3, channels, 9, 8), (2, 3))
    a, b = sample(rng, shape), sample(rng, (filters, channels, 3, 2))
    summed = [3 if channels_last else 1, 4, 5]

    def slide(a):
        return slid(a, (3, 2), axes, (step, step))

    x, w = dk.split_data(a).requires_grad_(), dk.tensor(b).requires_grad_()
    y = dk.tensordot(dk.sliding_window_view(x, (3, 2), axes, step=step), w, (summed, (1, 2, 3)))
    assert_same(y, np.tensordot(slide(a), b, (summed, (1, 2, 3))))
    y.backward(g := sample(rng, y.shape))
    assert_same(w.grad, np.tensordot(g, slide(a), ((0, 1, 2), (0, *axes))))
    assert_same(x.grad, added_back(np.moveaxis(np.tensordot(g, b, 1), 3, summed[0]), shape, slide))


def test_windows_outlive_a_write_and_a_backward():
    x = dk.split_data(np.arange(6.0), 3).requires_grad_()
    doubled = x * 2
    windows = dk.asarray(doubled.unfold(0, 3), copy=True)
    doubled[...] = 0
    assert_same(windows.sum(1), np.array([6.0, 12, 18, 24]))
    windows.sum().backward(retain_graph=True)
    dk.recompute(lambda w: w @ np.ones(3), windows).sum().backward()
    assert_same(x.grad, 4 * np.array([1.0, 2, 3, 3, 2, 1]))
    with pytest.raises(RuntimeError, match="freed"):
        windows.sum().backward()


def line(x):
    return x.unfold(0, 512)


def patches(x):
    return dk.sliding_window_view(x.reshape(128, 128), (32, 32))


def weights(*shape, dtype="float32"):
    return dk.ones(shape, dtype=dtype).requires_grad_()


NEVER_EXPANDED = {
    "mean": lambda x: line(x).mean(1),
    "float16": lambda x: line(x.astype("float16")).mean(1),
    "wider sum": lambda x: line(x).sum(0, dtype="float64"),
    "two uses": lambda x: (lambda w: w.mean(1) + w @ weights(512))(line(x)),
    "std": lambda x: patches(x).std((2, 3)),
    "wider vector": lambda x: line(x) @ weights(512, dtype="float64"),
    "matrix": lambda x: line(x) @ weights(512, 9),
    "transposed": lambda x: line(x).T @ weights(x.size - 511),
    "split vector first": lambda x: dk.split_data(np.ones(x.size - 511, "float32")) @ line(x),
    "filter": lambda x: dk.tensordot(patches(x), weights(32, 32)),
    "filters": lambda x: dk.tensordot(weights(9, 32, 32), patches(x), [(1, 2), (2, 3)]),
    "fold": lambda x: dk.fold(line(x), 0, x.size),
}


@pytest.mark.parametrize("name", NEVER_EXPANDED)
def test_windows_are_never_expanded(name, monkeypatch):
    # A GPU works in parts that are larger than this whole test.
    for sizes in (strided.PART_SIZE, window_sums.SUMS_AT_ONCE):
        monkeypatch.setitem(sizes, "cuda", sizes["cpu"])
    x = dk.split_data(np.arange(2**14, dtype="float32") % 7, 2).requires_grad_()
    NEVER_EXPANDED[name](x).sum().backward()  # a GPU compiles its kernels on first use
    tracemalloc.start()
    try:
        NEVER_EXPANDED[name](x).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.grad.shape == x.shape
    # Expanded, the smallest shard of these windows takes at least 7.5 MiB.
    assert peak < 4 * 2**20
