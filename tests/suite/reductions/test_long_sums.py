"""Long sums in single precision keep their digits, and equal terms have no spread."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import layouts, random_split

ROWS = 400_003


def assert_near(x, expected, tolerance=3e-6):
    np.testing.assert_allclose(x.numpy(), expected, tolerance)


@pytest.mark.parametrize("split", [None, 0, 1])
@pytest.mark.parametrize("value", [np.float32(280.1), np.complex64(280.1 - 0.3j)])
def test_sums_along_an_outer_axis(value, split):
    x, exact = dk.full((ROWS, 6), value, split=split), value.item()
    assert_near(x.sum(0), [ROWS * exact] * 6)
    assert_near(x.T.mean(1), [exact] * 6)
    assert_near(x.cumsum(0)[999::1000, 0], np.arange(1000, ROWS, 1000) * exact)
    assert x.std(0).tolist() == [0] * 6
    assert x.sum(0).dtype == x.cumsum(0).dtype == value.dtype


@pytest.mark.parametrize("width", [1, 2, 7, 8])
def test_short_rows_have_numpys_bits(mesh, width):
    if mesh.devices[0].kind != "cpu":
        pytest.skip("a GPU adds in an order of its own")
    a = np.random.default_rng(width).normal(size=(3000, 2 * width)).astype("float32")
    a[0] = -0.0
    for index in (np.s_[:, :width], np.s_[:, ::2]):
        assert dk.split_data(a)[index].sum(1).numpy().tobytes() == a[index].sum(1).tobytes()


def test_var_and_logsumexp():
    a = np.tile(np.float32([[280.1, 0.3], [279.4, 1.4]]), (ROWS, 1))
    x, exact = dk.split_data(a), a.astype(float)
    assert_near(x.var(0), exact.var(0), 1e-5)
    assert_near((x - a[0]).logsumexp(0), np.log(np.exp(exact - a[0]).sum(0)))


def test_float16():
    x = dk.full((ROWS, 2), 280.25, "f2", split=0)
    assert x.mean(0).tolist() == [280.25] * 2
    assert_near(x.sum(0, "f4"), [280.25 * ROWS] * 2)
    small = np.float16(0.1)
    assert_near(dk.full(ROWS, small, split=0).cumsum()[-1], ROWS * float(small), 5e-4)


@pytest.mark.parametrize("seed", range(40))
def test_any_axes_and_strides(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice([300, 4099, 20_011]), *rng.choice([1, 2, 3, 7], 2)])
    a = (280.1 + rng.integers(0, 2, shape)).astype("f4")
    order, steps = rng.permutation(3), tuple(np.s_[:: rng.choice([1, 1, -1, 2])] for _ in shape)
    x, a = random_split(rng, a).transpose(order)[steps], a.transpose(order)[steps]
    if seed % 3 == 0:
        wider = (*a.shape[:2], 3, a.shape[2])
        x, a = dk.broadcast_to(x[:, :, None], wider), np.broadcast_to(a[:, :, None], wider)
    for _ in range(4):
        axes = tuple(np.flatnonzero(rng.integers(0, 2, a.ndim)).tolist())
        assert_near(x.sum(axes), a.sum(axes, float))


USES = {
    "broadcast": lambda w: dk.zeros((ROWS, 2), "f4", split=0) + w,
    "broadcast_to": lambda w: dk.broadcast_to(w, (ROWS, 2)),
    "lookup": lambda w: w[None][dk.zeros(ROWS, int, split=0)],
    "take_along_axis": lambda w: dk.take_along_axis(w[None], dk.zeros((ROWS, 2), int, split=0), 0),
    "draw": lambda w: dk.normal(w, 1, (ROWS, 2), dtype="f4", split=0),
}


@pytest.mark.parametrize("name", USES)
def test_gradient_of_an_operand_that_is_used_many_times(name):
    w, term = dk.ones(2, "f4", requires_grad=True), np.float32(280.1)
    USES[name](w).backward(np.full((ROWS, 2), term))
    assert_near(w.grad, [ROWS * float(term)] * 2)


def test_gradient_of_cumsum():
    x, term = dk.zeros(ROWS, "f4", split=0, requires_grad=True), np.float32(0.1)
    x.cumsum().backward(np.full(ROWS, term))
    assert_near(x.grad, np.arange(ROWS, 0, -1) * float(term))


@pytest.mark.parametrize("value", [0.1, np.float32(0.9), 0.1 + 0.7j, 1e150 / 7])
@pytest.mark.parametrize("name", ["std", "var"])
def test_equal_terms_have_no_spread_and_no_gradient(name, value):
    cases = [
        (np.full(6, value), lambda x: dk.sliding_window_view(x, 3), -1),
        (np.full((7, 3), value), lambda x: x, 0),
        (np.full((7, 3), value), lambda x: x, 1),
        (np.full((7, 3), value), lambda x: x, None),
    ]
    for a, view, axis in cases:
        for x in layouts(a):
            spread = getattr(view(x.requires_grad_()), name)(axis)
            spread.sum().backward()
            assert not spread.any()
            assert not x.grad.any()


def test_flat_windows_leave_their_neighbours_alone():
    a = np.array([0.1, 0.1, 0.1, 0.1, 0.5, 0.2, 0.2, np.nextafter(0.2, 1)])
    expected = np.lib.stride_tricks.sliding_window_view(a, 3).std(-1)
    for x in layouts(a):
        found = dk.sliding_window_view(x, 3).std(-1).numpy()
        assert found[:2].tolist() == [0, 0]
        np.testing.assert_allclose(found[2:5], expected[2:5])
        assert 0 < found[5] < 1e-16


def test_long_products_do_not_drift(mesh):
    if mesh.devices[0].kind != "cpu":
        pytest.skip("cuBLAS chooses its own order")
    x = dk.full((4_000_001, 2), 280.1, "f4", split=0)
    means = dk.ones(len(x), "f4", split=0) @ x / len(x)
    np.testing.assert_allclose(means.numpy(), np.full(2, 280.1, "f4"), 2e-4, strict=True)
