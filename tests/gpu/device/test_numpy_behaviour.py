"""Where CuPy's answer is not NumPy's, the user gets NumPy's."""

import itertools

import numpy as np
import pytest

import distkit as dk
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
