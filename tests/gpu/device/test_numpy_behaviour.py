"""Where CuPy's answer is not NumPy's, the user gets NumPy's."""

import itertools

import numpy as np
import pytest

import distkit as dk
from distkit.core.devices import namespace
from support.arrays import assert_close, assert_same

AWKWARD = [1.0, -1.0, 0.1, -0.1, 0.0, -0.0, 7.5, -3.0, 1000.0, np.inf, -np.inf, np.nan]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_identical(x, expected):
    assert_same(x, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(x.numpy())[numbers], np.signbit(expected)[numbers])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_division_with_a_remainder(dtype):
    a, b = np.array(list(itertools.product(AWKWARD, repeat=2)), dtype).T
    x, y = dk.split_data(a), dk.split_data(b)
    for ours, theirs in [(x // y, a // b), (x % y, a % b), (x % 0.1, a % 0.1), (1 // y, 1 // b)]:
        assert_identical(ours, theirs)
    for ours, theirs in zip(np.divmod(x, y), np.divmod(a, b)):
        assert_identical(ours, theirs)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_spacing_and_angle(dtype):
    a = np.array(AWKWARD, dtype)
    assert_close(dk.angle(dk.split_data(a)), np.angle(a))
    # The spacing at zero is subnormal, which CuPy flushes in float32.
    assert_same(np.spacing(dk.split_data(a[a != 0])), np.spacing(a[a != 0]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64", "float32"])
@pytest.mark.parametrize("number", [-1, 300, 2**62, 2**63, 2**64, -(10**20)])
def test_python_integers_that_the_dtype_cannot_hold(dtype, number):
    a = np.array([0, 1, 127], dtype)
    x = dk.split_data(a)
    ufuncs = [np.less, np.greater_equal, np.equal, np.not_equal, np.true_divide]
    for ufunc in ufuncs + [np.logical_xor] * (abs(number) < 2**63):
        assert_same(ufunc(x, number), ufunc(a, number))
        assert_same(ufunc(number, x), ufunc(number, a))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_fmod_of_integers_is_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, low // 9, 0, 2, 7, high // 3, high]
    a, b = np.array(list(itertools.product(values, repeat=2)), dtype).T
    x, y = dk.split_data(a), dk.split_data(b)
    assert_same(np.fmod(x, y), np.fmod(a, b))
    assert_same(np.fmod(x, 2), np.fmod(a, 2))
    assert_same(np.fmod(high, y), np.fmod(high, b))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("decimals", [2, 0, -1])
def test_round_near_halves(dtype, decimals):
    a = np.arange(-1000, 1000) / 10 ** (decimals + 1)
    a = (a * (1 + 3j) if dtype == "complex64" else a).astype(dtype)
    assert_same(dk.round(dk.split_data(a), decimals), np.round(a, decimals))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_round_of_integers(dtype):
    values = [0, 15, 25, -15, -26, 114, 2_500_000_001, -2_500_000_001, 7 * 10**15 + 49]
    a = np.array([v for v in values if np.iinfo(dtype).min <= v <= np.iinfo(dtype).max], dtype)
    for decimals in (1, -1, -9, -12):
        assert_same(dk.round(dk.split_data(a), decimals), np.round(a, decimals))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_first_nan_is_the_extreme(dtype):
    row = [0, np.nan, np.nan, 1]
    a = np.array([row, row, [3, 1, 1, 3], row[::-1], row, [np.nan] * 4] * 2, dtype)
    for name, axis in itertools.product(["argmin", "argmax"], [None, 0, 1]):
        assert_same(getattr(dk, name)(dk.split_data(a), axis), getattr(np, name)(a, axis))
    assert dk.argmax(dk.tensor(row, dtype)).item() == 1


@pytest.mark.parametrize("dtype", ["bool", "int32", "float64"])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_adding_complex_numbers_as_real_ones(name, dtype):
    z = np.array([[1.5 + 2j, 3j], [-4.5, 0], [7 - 1j, 0]])
    assert_same(getattr(dk, name)(dk.split_data(z), 0, dtype), getattr(np, name)(z, 0, dtype))


@pytest.mark.parametrize("shape", [(200,), (40, 5), (3, 70), (4, 1, 33)])
def test_a_cumsum_too_large_for_one_scan(mesh, monkeypatch, shape):
    # Both limits are scaled down; only the stand-in has the second.
    monkeypatch.setattr(namespace, "SCAN_ELEMENTS", 16, raising=False)
    monkeypatch.setattr(mesh.devices[0].xp.cupy, "_SCAN_THREADS", 32, raising=False)
    a = np.arange(float(np.prod(shape))).reshape(shape)
    for axis in range(a.ndim):
        x = dk.split_data(a).requires_grad_()
        y = dk.cumsum(x, axis)
        y.backward(a)
        assert_same(y.detach(), a.cumsum(axis))
        assert_same(x.grad, np.flip(np.flip(a, axis).cumsum(axis), axis))


def assert_parts_close(x, expected):
    """Each part to its own precision, with infinities and NaNs in the same places."""
    found, tolerance = x.numpy(), 30 * np.finfo(expected.dtype).eps
    assert found.dtype == expected.dtype
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), tolerance)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_expm1_and_log2(dtype):
    z = np.array([0, 1e-6, 1e-6j, -1e-9 + 2e-9j, 2 - 1j], dtype)
    for ufunc in (np.expm1, np.log2):
        assert_parts_close(ufunc(dk.split_data(z)), ufunc(z))


def test_complex_division_by_zero_and_infinity():
    z = np.array([0, 1 + 1j, -2, 3j], "complex64")
    divisors = np.array([0, 2, np.inf, complex(1, -np.inf), np.nan], "complex64")
    x, y = dk.split_data(z), dk.split_data(divisors)
    assert_parts_close(x[:, None] / divisors, z[:, None] / divisors)
    assert_parts_close(x / 0, z / 0)
    assert_parts_close(x / 4, z / 4)
    assert_parts_close((1 + 1j) / y, (1 + 1j) / divisors)
    assert_parts_close(np.reciprocal(y[1:]), np.reciprocal(divisors[1:]))


@pytest.mark.parametrize("ufunc", [np.power, np.float_power])
def test_complex_powers(ufunc):
    bases = np.array([[0], [1.1 + 0.3j]], "complex64")
    exponents = np.array([0, 0.7, -2.5, 1j, 0.5 + 1j], "complex64")
    assert_parts_close(ufunc(dk.split_data(bases), exponents), ufunc(bases, exponents))
    assert_parts_close(ufunc(dk.split_data(bases), 0.5), ufunc(bases, 0.5))


def test_nextafter_in_float16():
    a, b = np.array(list(itertools.product(AWKWARD, repeat=2)), "float16").T
    assert_same(np.nextafter(dk.split_data(a), b), np.nextafter(a, b))
    assert_same(np.nextafter(dk.split_data(a), 0), np.nextafter(a, 0))
    assert_same(np.nextafter(np.inf, dk.split_data(b)), np.nextafter(np.inf, b))


def test_one_array_listed_twice(mesh):
    g = mesh.devices[0].put(np.ones(100_000))
    dk.all_reduce([g, g, g[5:]])
    assert (g.get() == mesh.num_ranks).all()
    assert dk.clip_global_norm([g, g], 1) == pytest.approx(mesh.num_ranks * 100_000**0.5)
    np.testing.assert_allclose(g.get(), 100_000**-0.5)


def test_logic_on_complex_numbers():
    z = np.array([0, 1j, 2, 0])
    x = dk.split_data(z)
    assert_same(np.logical_not(x), np.logical_not(z))
    for ufunc in (np.logical_and, np.logical_or, np.logical_xor):
        assert_same(ufunc(x, z[::-1].real), ufunc(z, z[::-1].real))
        assert_same(ufunc(x.real, 1j), ufunc(z.real, 1j))


def test_a_dtype_does_not_change_how_inputs_are_read():
    z = np.array([3 + 4j, -1j], "complex64")
    x = dk.split_data(z)
    assert_close(np.absolute(x, dtype="float32"), np.absolute(z, dtype="float32"))
    assert_same(np.less(x.real, 4, dtype=bool), np.less(z.real, 4, dtype=bool))
    assert_same(np.add(x.real, 0.1, dtype="float64"), np.add(z.real, 0.1, dtype="float64"))


def test_clip_and_isclose():
    a, small = np.array(AWKWARD), np.array([0, 100, 255], "uint8")
    for values, bounds in [
        (a, (np.nan, 1)),
        (a, (-1, a[::-1])),
        (a, (2, 1)),
        (np.array([1 + 5j, -3j, 4]), (0, 1 + 1j)),
        (small, (-5, 300)),
        (small, (0.5, 200)),
    ]:
        assert_same(dk.clip(dk.split_data(values), *bounds), np.clip(values, *bounds))
    for values, other in [(a, a + 1e-7), (small, 100.02), (small, small[::-1]), (small, 300)]:
        ours = dk.isclose(dk.split_data(values), other, equal_nan=True)
        assert_same(ours, np.isclose(values, other, equal_nan=True))


def test_errors_that_cupy_would_not_raise():
    with pytest.raises(ValueError, match="negative integer powers"):
        dk.arange(3) ** np.array([1, -1, 2])
    with pytest.raises(IndexError, match="out of bounds"):
        dk.arange(3, split=0)[[0, 3]]


@pytest.mark.parametrize("n", [5, 6, 12])
def test_irfft_of_a_spectrum_that_no_real_signal_has(n):
    z = np.arange(12).reshape(3, 4) * (1 + 2j) + 1j
    assert_close(dk.fft.irfft(dk.split_data(z), n), np.fft.irfft(z, n), scale=10)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "complex128"])
def test_add_at_takes_every_dtype(mesh, dtype):
    device, rng = mesh.devices[0], np.random.default_rng(0)
    index = rng.integers(-3, 3, (40, 1)), rng.integers(0, 2, 5)
    values, total = rng.integers(0, 9, (40, 5, 2)).astype(dtype), np.ones((3, 2, 2), dtype)
    ours = device.put(total)
    device.xp.add.at(ours, tuple(map(device.put, index)), device.put(values))
    np.add.at(total, index, values)
    np.testing.assert_array_equal(ours.get(), total, strict=True)


def test_add_at_shares_a_crowded_row_among_threads(mesh):
    """One thread's float32 sum would stop growing at 2**24, and so lose every 1."""
    device, count = mesh.devices[0], 600**2
    rows, values = np.arange(count) % 7 // 6, np.ones(count, "float32")
    values[0] = 2**24
    total = device.put(np.zeros(2, "float32"))
    device.xp.add.at(total, device.put(rows), device.put(values))
    # Only the group that holds the large value may lose its ones.
    np.testing.assert_allclose(total.get(), np.bincount(rows, values), 0, 520)
    assert total.get()[1] == (rows == 1).sum()
