"""The streams have the right distributions. Seeds are fixed, so no test fails by chance."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from distkit.engine.kernels.random import Rows, Source, Stream, epoch_order

SMALL_P = 1e-4
FLOATS = [np.float32, np.float64]


def sample(kind, dtype, n, *parameters, seed=0, draw=0):
    out = np.empty(n, dtype)
    getattr(Source(np, Stream(seed, draw), Rows(0, n, n)), kind)(out, *parameters)
    return out


def assert_even(labels, kinds):
    assert stats.chisquare(np.bincount(labels, minlength=kinds)).pvalue > SMALL_P


def assert_uncorrelated(a, b):
    assert stats.pearsonr(a.astype(float), b.astype(float)).pvalue > SMALL_P


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_fits(dtype):
    z = sample("normal", dtype, 2**20).astype(float)
    assert stats.kstest(z, "norm").pvalue > SMALL_P
    assert stats.normaltest(z).pvalue > SMALL_P
    for place_in_block in range(4):
        assert stats.kstest(z[place_in_block::4], "norm").pvalue > SMALL_P


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_has_both_tails(dtype):
    draws, n, limits = 32, 2**21, np.array([3.0, 4.0, 4.5, 5.0])
    pieces = (sample("normal", dtype, n, draw=k) for k in range(draws))
    far = np.concatenate([z[np.abs(z) > 3] for z in pieces])
    for side, limit in itertools.product((far, -far), limits):
        beyond = int((side > limit).sum())
        assert stats.binomtest(beyond, draws * n, stats.norm.sf(limit)).pvalue > SMALL_P


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_lags_draws_and_seeds_are_uncorrelated(kind, dtype):
    x = sample(kind, dtype, 2**19)
    others = [np.roll(x, lag) for lag in (1, 2, 3, 4, 5, 8, 16, 1024)]
    others += [sample(kind, dtype, x.size, draw=1), sample(kind, dtype, x.size, seed=1)]
    for other in others:
        assert_uncorrelated(x, other)
        assert_uncorrelated(x**2, other**2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_normal_pair_fills_the_plane_evenly(dtype):
    cells = np.minimum(stats.norm.cdf(sample("normal", dtype, 2**21)) * 32, 31).astype(int)
    assert_even(cells[::2] * 32 + cells[1::2], 32 * 32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_fits(dtype):
    assert stats.kstest(sample("uniform", dtype, 2**20), "uniform").pvalue > SMALL_P


def test_integers_are_even_where_64_bits_would_be_biased():
    assert_even(sample("integers", np.int64, 10**5, 0, 37), 37)
    # Scaling 64 bits to this range would make multiples of 3 twice as likely.
    wide = sample("integers", np.uint64, 10**5, 0, 3 * 2**62)
    assert_even((wide % 3).astype(int), 3)
    assert_even((wide >> 62).astype(int), 3)


def shuffles(n, count, stop=None):
    return np.array([epoch_order(n, 0, stop or n, seed=3, epoch=k) for k in range(count)])


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_every_tiny_permutation_is_as_likely(n):
    _, labels = np.unique(shuffles(n, 6000), axis=0, return_inverse=True)
    assert_even(labels.ravel(), math.factorial(n))


@pytest.mark.parametrize("n", [256, 300])
def test_neighbours_land_anywhere(n):
    first, second = shuffles(n, 30_000, stop=2).T
    assert_even(first, n)
    assert_even((second - first) % n - 1, n - 1)


def test_odd_and_even_permutations_are_as_likely():
    inversions = [np.triu(order[:, None] > order).sum() for order in shuffles(256, 400)]
    assert_even(np.array(inversions) % 2, 2)


def test_a_long_permutation_has_no_pattern():
    n = 10**6
    order = epoch_order(n, 0, n, seed=0, epoch=0)
    assert_even(np.arange(n) * 64 // n * 64 + order * 64 // n, 64 * 64)
    for lag in (1, 2, 1024):
        assert_uncorrelated(order[lag:], order[:-lag])
        assert_even((order[lag:] - order[:-lag]) % n % 1000, 1000)
