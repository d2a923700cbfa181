"""Sorting, quantiles and counting: what the table of cases cannot say."""

import tracemalloc
import typing

import numpy as np
import pytest

import distkit as dk
from distkit.ops.order import lines, selecting
from distkit.ops.order.estimators import Method
from support.arrays import assert_close, assert_same, layouts, random_counts, random_split
from support.numpy_cases import gappy, ints, real

DTYPES = ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8"]


def awkward(rng, shape, dtype):
    """Many equal values, and the dtype's ends."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 100], dtype)
    else:
        pool = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1.5, 1e-3]).astype(dtype)
    return rng.choice(pool, shape)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting_is_stable_and_keeps_the_shards_lengths(dtype):
    rng = np.random.default_rng(0)
    for length, shards in ((1, 2), (9, 3), (2500, 3), (300, 9)):
        a = awkward(rng, length, dtype)
        x = dk.split_data(a, counts=random_counts(rng, length, shards))
        values, order = dk.sort(x, stable=True), dk.argsort(x)
        assert values.counts == order.counts == x.counts
        assert_same(order, np.argsort(a, stable=True))
        assert values.numpy().tobytes() == np.sort(a, stable=True).tobytes()


def test_descending_is_stable_with_nan_last():
    x = dk.split_data(np.array([1, np.nan, 3, 1, 3]), 2)
    assert_same(dk.sort(x, descending=True), np.array([3, 3, 1, 1, np.nan]))
    assert dk.argsort(x, descending=True).tolist() == [2, 4, 0, 3, 1]
    assert dk.argsort(dk.tensor([0, 255, 0], "u1", split=0), descending=True).tolist() == [1, 0, 2]


@pytest.mark.parametrize("method", typing.get_args(Method))
def test_every_method_of_quantiles(method):
    q = np.array([0, 0.1, 0.25, 0.3, 0.5, 0.75, 0.99, 1])
    for a in (real(10), gappy(9)):
        result = dk.nanquantile(dk.split_data(a, 3), q, method=method)
        assert_close(result, np.nanquantile(a, q, method=method))


SHAPES_OF_DATA = {
    "random": real(4000),
    "gaps": gappy(4000),
    "rising": np.arange(4000),
    "mostly equal": ints(4000, high=50) // 49,
    "in step with the sample": np.where(np.arange(4000) % 15, real(4000), 99),
}


@pytest.mark.parametrize("name", SHAPES_OF_DATA)
def test_quantiles_are_exact_whatever_the_sample_says(name, monkeypatch):
    monkeypatch.setattr(selecting, "_SAMPLE", 256)
    a = SHAPES_OF_DATA[name]
    x = dk.split_data(a, counts=[1500, 0, 2500])
    for q in (0.5, [1, 0]):
        assert_close(dk.nanquantile(x, q), np.nanquantile(a, q))


@pytest.mark.parametrize(
    "rule",
    [
        "auto",
        "fd",
        "doane",
        "scott",
        "rice",
        "sturges",
        "sqrt",
        pytest.param("stone", marks=pytest.mark.ci_only),
    ],
)
def test_rules_for_the_number_of_bins(rule):
    a = real(200)
    for limits in (None, (-1, 3)):
        edges = dk.histogram_bin_edges(dk.split_data(a, 3), rule, limits)
        assert_same(edges, np.histogram_bin_edges(a, rule, limits))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_prefers_the_first_of_equals(largest):
    a = np.round(gappy(7, 3))
    keys = np.nan_to_num(a, nan=99) * (-1 if largest else 1)
    for x in layouts(a):
        for k in (0, 3):
            wanted = np.argsort(keys, 0, stable=True)[:k]
            values, indices = dk.topk(x, k, 0, largest)
            assert_same(indices, wanted)
            assert_same(values, np.take_along_axis(a, wanted, 0))
    with pytest.raises(ValueError, match="k=8"):
        dk.topk(a, 8, 0)


def test_many_distinct_values_stay_split(monkeypatch):
    a = np.where(ints(40) == 0, np.nan, ints(40, high=25))
    x = dk.split_data(a, 3)
    assert dk.unique(x).split is None
    monkeypatch.setattr(lines, "SMALL", 4)
    found = dk.unique_all(x)
    assert found.values.split == found.counts.split == 0
    for ours, theirs in zip(found, np.unique_all(a)):
        assert_same(ours, theirs)
    assert_same(dk.isin(a + 1, x), np.isin(a + 1, a))


def test_a_plain_array_can_take_at():
    labels, values, sums = ints(9), real(9, 2), np.zeros((5, 2))
    np.add.at(sums, dk.split_data(labels, 3), dk.split_data(values, 3))
    np.testing.assert_allclose(sums, np.eye(5)[labels].T @ values)


def test_ufuncs_have_their_methods():
    x = dk.split_data(np.array([3, 1, 4, 1]), 2)
    assert dk.maximum.accumulate(x).tolist() == [3, 3, 4, 4]
    with pytest.raises(TypeError, match="no gradient"):
        dk.power.reduce((x * 1.0).requires_grad_())


@pytest.mark.filterwarnings("error")
def test_a_slice_of_nans_has_a_gradient_of_zero_and_one_warning(mesh):
    x = dk.tensor([[np.nan, 1], [np.nan, 3]], split=0, requires_grad=True)
    if mesh.devices[0].kind != "cpu":
        pytest.skip("a GPU does not warn")
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        means = dk.nanmean(x, 0)
    means.backward(np.ones(2))
    assert_same(x.grad, np.array([[0, 0.5], [0, 0.5]]))
    assert dk.nanstd(dk.full(7, 0.1, split=0)).item() == 0


def multiplied_at(x):
    product = dk.ones(2)
    np.multiply.at(product, [0, 1, 1, 0, 1], x)
    return product


SMOOTH = {
    "prod": dk.prod,
    "cumprod": dk.cumprod,
    "multiply.at": multiplied_at,
    "logaddexp.accumulate": np.logaddexp.accumulate,
    "nanstd": dk.nanstd,
}
ORDERED = {"sort": dk.sort, "median": dk.median, "topk": lambda x: dk.topk(x, 2).values}


@pytest.mark.parametrize("name", [*SMOOTH, *ORDERED])
def test_second_derivatives(name):
    """Along one direction, against differences of the gradient; at zeros where they matter."""
    function, direction = {**SMOOTH, **ORDERED}[name], real(5, seed=1)
    a = real(5) * (1 if name in ORDERED else [1, 0, 0, 1, 1])

    def gradient(a):
        x = dk.split_data(a, counts=[2, 0, 3]).requires_grad_()
        return x, dk.grad(dk.sin(function(x) + 1).sum(), x, create_graph=True)[0]

    x, first = gradient(a)
    ahead, behind = (gradient(a + step * direction)[1].numpy() for step in (1e-5, -1e-5))
    (second,) = dk.grad((first * direction).sum(), x)
    np.testing.assert_allclose(second.numpy(), (ahead - behind) / 2e-5, 1e-5, 1e-7)


FRUGAL = {
    "median": dk.median,
    "topk": lambda x: dk.topk(x, 5),
    "histogram": dk.histogram,
    "unique": lambda x: dk.unique(x.round()),
}


@pytest.mark.parametrize("name", FRUGAL)
def test_no_element_travels_for_a_summary(name, mesh):
    if mesh.num_ranks == 1:
        pytest.skip("one rank sends nothing")
    x, before = dk.normal(shape=1 << 19, dtype="f4", split=0), mesh.transport.bytes_sent
    FRUGAL[name](x)
    assert mesh.transport.bytes_sent - before < 40_000 * mesh.num_shards


@pytest.mark.parametrize("function", [dk.sort, dk.median])
def test_memory_follows_the_shards_when_most_keys_are_equal(function, mesh):
    x = (dk.uniform(shape=1 << 19, split=0) > 0.99) * 1.0
    own = sum(shard.nbytes for shard in x.local_shards)
    if mesh.devices[0].kind != "cpu":
        pytest.skip("tracemalloc sees the host's memory")
    function(x[:100])
    tracemalloc.start()
    try:
        function(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.6 * own + 100_000


@pytest.mark.ci_only
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(27))
def test_random_shapes_and_layouts(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    a = awkward(rng, tuple(rng.integers(1, 6, rng.integers(1, 4))), dtype)
    x, axis = random_split(rng, a), int(rng.integers(a.ndim))
    assert_same(dk.sort(x, axis), np.sort(a, axis))
    assert_same(dk.argsort(x, axis), np.argsort(a, axis, stable=True))
    assert_same(dk.searchsorted(dk.sort(x, None), x), np.searchsorted(np.sort(a, None), a))
    for ours, theirs in zip(dk.unique_all(x), np.unique_all(a)):
        assert_same(ours, theirs)
    if a.dtype.kind != "c":
        assert_close(dk.nanmedian(x, axis), np.nanmedian(a, axis))
        assert_same(np.fmax.accumulate(x, axis), np.fmax.accumulate(a, axis))
        assert_same(dk.nanmin(x, axis), np.nanmin(a, axis))
