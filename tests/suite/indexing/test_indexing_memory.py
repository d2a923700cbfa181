"""Indexing gathers nothing: no shard holds much more than its share, whatever the indices are."""

import tracemalloc

import numpy as np
import pytest

import distkit as dk
from distkit.ops.windows import strided
from support.arrays import assert_same, layouts, random_split

N = 240_000
SHARDS = 12


@pytest.fixture
def peak_of(mesh):
    def measure(action):
        tracemalloc.start()
        try:
            return action(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    if mesh.devices[0].kind != "cpu":
        pytest.skip("tracemalloc sees only the host")
    return measure


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2 * N,), 0), ((1, 2 * N), 1), ((2, N), 1), ((600, 800), 1), ((2, 300, 800), 2)],
)
def test_a_mask_needs_three_shards(peak_of, monkeypatch, plain, shape, axis):
    monkeypatch.setitem(strided.PART_SIZE, "cpu", 8192)  # small beside a shard, as in real use
    a = np.arange(2 * N, dtype="float32").reshape(shape)
    x, chosen = dk.split_data(a, SHARDS, axis), a != 5
    mask, own = chosen if plain else x != 5, sum(shard.nbytes for shard in x.local_shards)
    result, peak = peak_of(lambda: x[mask])
    assert_same(result, a[chosen])
    assert peak < 3 * own
    new = dk.split_data(-a[chosen], SHARDS)
    assert peak_of(lambda: x.__setitem__(mask, new))[1] < 3 * own
    assert_same(x, np.where(chosen, -a, a))


def test_a_replicated_source_leaves_the_picks_where_the_mask_is():
    a = np.arange(24)[None]
    assert dk.tensor(a)[dk.split_data(a, 3, 1) % 8 < 2].counts == (2, 2, 2)


@pytest.mark.parametrize("seed", range(30))
def test_masks_in_any_layout_and_place(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setitem(strided.PART_SIZE, dk.get_mesh().devices[0].kind, 40)
    a = rng.normal(size=rng.choice([1, 2, 3, 9], 4))
    start, stop = sorted(rng.choice(5, 2, replace=False))
    mask = rng.random(a.shape[start:stop]) < rng.choice([0, 0.5, 0.5, 1])
    before = (0, *[slice(None)] * (start - 1)) if start > 1 and seed % 2 else [slice(None)] * start
    index, ours = (*before, mask), (*before, random_split(rng, mask))
    x = random_split(rng, a).requires_grad_()
    assert_same(x[ours], a[index])
    v = rng.normal(size=a[index].shape)
    x[ours].backward(v)
    expected = np.zeros_like(a)
    expected[index] = v
    assert_same(x.grad, expected)

    x.grad, y, new = None, x * 1, random_split(rng, v).requires_grad_()
    y[ours] = new
    y.backward(a)
    expected, cleared = a.copy(), a.copy()
    expected[index], cleared[index] = v, 0
    for found, wanted in ((y, expected), (x.grad, cleared), (new.grad, a[index])):
        assert_same(found, wanted)


@pytest.mark.parametrize("spacing", [1, 4000])
def test_repeated_writes_do_not_crowd_their_owner(peak_of, spacing):
    ids = np.random.default_rng(0).integers(0, 2, 6000) * spacing
    v = np.arange(6000 * 8.0).reshape(6000, 8)
    x, new = dk.split_data(np.zeros((N // 4, 8)), SHARDS), dk.split_data(v, SHARDS)
    where = dk.split_data(ids, SHARDS)
    peak = peak_of(lambda: x.__setitem__(where, new))[1]
    assert peak < sum(shard.nbytes for shard in new.local_shards) + 100_000
    last = [np.flatnonzero(ids == row)[-1] for row in (0, spacing)]
    assert_same(x[[0, spacing]], v[last])
    x[where] = new.requires_grad_()
    x[[0, spacing]].sum().backward()
    assert_same(new.grad, np.isin(np.arange(6000), last)[:, None] * np.ones(8))


@pytest.mark.parametrize("crowded", ["owner", "asker", "both"])
def test_a_lookup_that_one_shard_dominates(peak_of, crowded):
    a, rng = np.arange(120 * 64.0).reshape(120, 64), np.random.default_rng(0)
    rows = rng.integers(0, 120 if crowded == "asker" else 10, 24_000)
    counts = [2000] * SHARDS if crowded == "owner" else [len(rows)] + [0] * (SHARDS - 1)
    table, ids = dk.split_data(a, SHARDS).requires_grad_(), dk.split_data(rows, counts=counts)
    result, peak = peak_of(lambda: table[ids])
    assert_same(result, a[rows])
    own = sum(shard.nbytes for shard in result.local_shards)
    allowed = (3.3 if crowded == "asker" else 1.8) * own
    assert peak < allowed
    grad = result.detach()
    assert peak_of(lambda: result.backward(grad))[1] < allowed
    assert_same(table.grad, a * np.bincount(rows, minlength=120)[:, None])


@pytest.mark.parametrize("seed", range(6))
def test_crowded_lookups_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    a = rng.integers(0, 99, (50, 8)).astype(float)
    rows = np.where(rng.random((170, 100)) < 0.9, -1, rng.integers(0, 50, (170, 100)))
    table = dk.split_data(a, counts=[20, 0, 9, 1, 15, 5]).requires_grad_()
    result = table[random_split(rng, rows)]
    assert_same(result, a[rows])
    grad, expected = rng.integers(0, 9, result.shape).astype(float), np.zeros_like(a)
    result.backward(grad)
    np.add.at(expected, rows, grad)
    assert_same(table.grad, expected)


@pytest.mark.parametrize("plain", [False, True])
def test_take_along_another_axis(peak_of, plain):
    a, rows = np.arange(2.0 * N).reshape(N, 2), np.arange(N)[:, None] % 2
    x = dk.split_data(a, SHARDS)
    index = rows if plain else dk.split_data(rows, SHARDS)
    result, peak = peak_of(lambda: dk.take_along_axis(x, index, 1))
    assert_same(result, np.take_along_axis(a, rows, 1))
    assert peak < (1.6 + plain) * sum(shard.nbytes for shard in result.local_shards)


READS = {
    "rows": lambda xp, a, ids: xp.take(a, ids, 0),
    "columns": lambda xp, a, ids: xp.take(a.T, ids, 1),
    "flat": lambda xp, a, ids: xp.take(a, ids),
    "one": lambda xp, a, ids: xp.take(a, 3, 0),
    "along": lambda xp, a, ids: xp.take_along_axis(a, ids[:, None], 0),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
def test_taking_from_a_file_reads_only_the_named_rows(peak_of, tmp_path, name, dtype):
    a = np.memmap(tmp_path / "table", dtype, "w+", shape=(N // 4, 16))
    a[:] = np.arange(a.size).reshape(a.shape)
    rows = np.array([5, -1, 0, 5, 77])
    expected = np.array(READS[name](np, a, rows), dtype[1:])
    found = [peak_of(lambda ids=ids: READS[name](dk, a, ids)) for ids in layouts(rows)]
    a[:] = 0
    for result, peak in found:
        assert_same(result, expected)
        assert peak < a.nbytes / 20


def test_taking_from_a_plain_array_checks_the_bounds():
    for ids in layouts(np.array([0, 4])):
        with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
            dk.take(np.zeros((4, 2)), ids, 0)


def test_long_plain_indices():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(150, 140))
    i, j = rng.integers(-140, 140, (2, *a.shape))
    for x in layouts(a):
        for index in (a > 0, (i, j), np.s_[i, 3], np.s_[:2, j]):
            assert_same(x[index], a[index])
        assert_same(dk.take(x, i), np.take(a, i))
        for axis in (0, 1):
            assert_same(dk.take_along_axis(x, i, axis), np.take_along_axis(a, i, axis))
        expected = a.copy()
        for target in (x, expected):
            target[a > 0] = a[a > 0] * 2
            target[a < -1] = 0
            target[i, j] = a
        assert_same(x, expected)
