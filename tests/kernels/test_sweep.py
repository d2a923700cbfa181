"""The kernel that copies windows and adds them back: every CPU path, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from distkit.engine.kernels import _random, _sweep, sweep
from distkit.engine.kernels.sweep import can_sweep, sweep_into, swept_copy

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(params=_random.paths())
def path(request, monkeypatch):
    monkeypatch.setattr(sweep, "cpu_kernel", lambda: request.param)


def random_shape(rng):
    """Often with rows that fill several vectors and leave a tail, and sometimes empty or 0-d."""
    shape = rng.choice([0, 1, 2, 3, 5], rng.integers(0, 5), p=[0.04, 0.24, 0.24, 0.24, 0.24])
    if shape.size:
        shape[rng.choice([0, -1, -1])] = rng.choice([1, 7, 8, 19, 70])
    return tuple(shape.tolist())


def random_view(rng, shape):
    """A length of memory, and how to view it with overlaps, gaps, reversals and repeats."""
    steps = np.array(np.empty(shape, "u1").strides, int)
    is_odd = rng.random(len(shape)) < rng.choice([0, 0.4, 1])
    steps[is_odd] = rng.choice([1, 1, 1, 0, -1, 2, -3, 9, 70], is_odd.sum())
    # With a margin on both sides, in which a stray write shows.
    middle = int(abs(steps) @ np.array(shape, int)) + 20
    return 2 * middle, lambda x: as_strided(x[middle:], shape, (steps * x.itemsize).tolist())


@every_dtype
def test_a_copy_keeps_every_bit(dtype, path):
    rng = np.random.default_rng(0)
    for _ in range(200):
        length, view = random_view(rng, random_shape(rng))
        x = view(np.frombuffer(rng.bytes(length * np.dtype(dtype).itemsize), dtype))
        copy = swept_copy(x)
        assert (copy.shape, copy.dtype, copy.flags.c_contiguous) == (x.shape, x.dtype, True)
        assert copy.tobytes() == x.tobytes()


def random_sums(dtype, draw):
    """Pairs of what the kernel and NumPy make of the memory under a target."""
    rng = np.random.default_rng(1)
    for _ in range(200):
        shape = random_shape(rng)
        (length, view), (other_length, other_view) = (random_view(rng, shape) for _ in "ab")
        total = draw(rng, length).astype(dtype)
        values, expected = other_view(draw(rng, other_length).astype(dtype)), total.copy()
        with np.errstate(all="raise"):
            sweep_into(view(total), values)
        with np.errstate(all="ignore"):
            np.add.at(expected, view(np.arange(length)).ravel(), values.ravel())
        yield total, expected


@every_dtype
def test_an_element_gets_a_term_from_each_of_its_windows(dtype, path):
    for found, expected in random_sums(dtype, lambda rng, count: rng.integers(-9, 10, count)):
        np.testing.assert_array_equal(found, expected, strict=True)


@every_dtype
@pytest.mark.parametrize("path", _random.paths()[:-1], indirect=True)
def test_every_path_gives_the_portable_bits(dtype, path, monkeypatch):
    def draw(rng, count):
        odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], count)
        return np.where(rng.random(count) < 0.1, odd, rng.normal(size=count))

    found = [total.tobytes() for total, _ in random_sums(dtype, draw)]
    monkeypatch.setattr(sweep, "cpu_kernel", lambda: "portable")
    assert found == [total.tobytes() for total, _ in random_sums(dtype, draw)]


@every_dtype
@pytest.mark.parametrize("step", [1, 2])
def test_sums_that_are_nan_have_one_sign(dtype, step, path):
    for old, new in [(np.nan, -np.nan), (-np.nan, np.nan), (np.inf, -np.inf)]:
        target = np.full(39 * step, old, dtype)[::step]
        sweep_into(target, np.full(39, new, dtype))
        assert target.tobytes() == np.full(39, np.nan, dtype).tobytes()


def test_as_many_axes_as_numpy_allows():
    shape, strides = (0, *[2] * 40, *[1] * 23), (8,) * 64
    assert swept_copy(as_strided(np.zeros(1), shape, strides)).shape == shape
    x = as_strided(np.arange(11.0), (*[2] * 10, *[1] * 54), strides)
    assert swept_copy(x).tobytes() == x.tobytes()


@every_dtype
def test_a_dtype_may_spell_out_the_machines_byte_order(dtype):
    x = np.arange(5).astype(np.dtype(dtype).newbyteorder().newbyteorder())
    assert x.dtype.byteorder != "=" and can_sweep(x)
    sweep_into(x, swept_copy(x))
    assert x.tolist() == [0, 2, 4, 6, 8]


def test_arrays_that_do_not_fit_are_refused():
    target, unaligned = np.zeros(4), np.zeros(33, "u1")[1:].view(float)
    swapped = target.astype(target.dtype.newbyteorder())
    unfit = [swapped, unaligned, target.astype(int), target.astype("f2"), target.astype("c8")]
    assert not any(map(can_sweep, unfit))
    for values in [*unfit, np.zeros(4, "f4"), np.zeros(5), np.zeros((4, 1))]:
        with pytest.raises(ValueError, match="one shape and dtype"):
            sweep_into(target, values)
    with pytest.raises(ValueError, match="read-only"):
        sweep_into(np.broadcast_to(target, 4), np.zeros(4))
    with pytest.raises(ValueError, match="no kernel path 'neon'"):
        _sweep.sweep("neon", True, target, np.zeros(4))
