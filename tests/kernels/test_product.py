"""The kernel that contracts arrays where they lie: every CPU path, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from distkit.engine.kernels import _product, _random, product
from distkit.engine.kernels.product import multiply_into

DTYPES = [("f4", "f4"), ("f4", "f8"), ("f8", "f8")]


def random_view(rng, shape, has, may_overlap):
    """A length of memory, and how to view it on the axes `has`, with a margin on both sides."""
    steps, reach = np.zeros(len(shape), int), 1
    for axis in rng.permutation(np.flatnonzero(has)):
        steps[axis] = reach * rng.choice([1, 1, 1, 1, -1, 2])
        if not may_overlap or rng.random() < 0.7:
            reach = abs(steps[axis]) * shape[axis]
    middle = int(abs(steps) @ shape) + 20
    return 2 * middle, lambda x: as_strided(x[middle:], shape, (steps * x.itemsize).tolist())


def random_products(dtype, out_dtype, draw):
    """Pairs of what the kernel and NumPy make of the memory under a result."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = rng.choice([1, 2, 3, 7], rng.integers(2, 5))
        shape[:2] = rng.choice([3, 8, 16, 19, 30, 49, 64, 70]), rng.choice([1, 5, 13, 13, 530])
        # Each axis is a batch, a term, or the result's and one factor's.
        kinds = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
        has, adds = kinds[rng.integers(4, size=len(shape))].T, bool(rng.integers(2))
        views = [random_view(rng, shape, *pair) for pair in zip(has, [adds, True, True])]
        (length, view), *factors = views
        a, b = (own(draw(rng, count).astype(dtype)) for count, own in factors)
        found = draw(rng, length).astype(out_dtype)
        expected, places = found.copy(), view(np.arange(length))
        with np.errstate(all="raise"):
            multiply_into(view(found), a, b, adds)
        if not adds:
            expected[places] = 0
        with np.errstate(all="ignore"):
            np.add.at(expected, places.ravel(), (a * b).astype(out_dtype).ravel())
        yield found, expected


@pytest.mark.parametrize("dtypes", DTYPES)
def test_an_element_gets_each_of_its_products(dtypes):
    for found, expected in random_products(*dtypes, lambda rng, n: rng.integers(-9, 10, n)):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtypes", DTYPES)
def test_every_path_gives_the_same_bits_and_keeps_a_nan_to_its_sums(dtypes, monkeypatch):
    def draw(rng, count):
        odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], count)
        return np.where(rng.random(count) < 0.002, odd, rng.normal(size=count))

    seen = set()
    for path in _random.paths():
        monkeypatch.setattr(product, "cpu_kernel", lambda path=path: path)
        pairs = list(random_products(*dtypes, draw))
        assert all(np.array_equal(*map(np.isnan, pair)) for pair in pairs)
        seen.add(b"".join(found.tobytes() for found, _ in pairs))
    assert len(seen) == 1


def test_arrays_that_do_not_fit_are_refused():
    x = np.zeros((4, 3))
    for other in (x[:3], x[0], x.astype("f4"), x.astype("f2")):
        with pytest.raises(ValueError, match="one shape"):
            _product.multiply("portable", False, 0, 1, x.copy(), x, other)
    with pytest.raises(ValueError, match="not empty"):
        _product.multiply("portable", False, 0, 1, x[:0], x[:0], x[:0])
