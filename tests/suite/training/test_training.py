import re

import numpy as np
import pytest

import distkit as dk
from distkit.engine.storage import ordered
from support.arrays import layouts
from support.ranks import ROOT


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_sample_comes_once(shuffle):
    labels, correct, seen = np.arange(10) % 3, 0, []
    for x, y in dk.batches(np.arange(10), labels, batch_size=4, shuffle=shuffle):
        assert x.split == y.split == 0
        correct += (x % 2 == y).sum().item()
        seen.append(x.tolist())
    assert [len(batch) for batch in seen] == [4, 4, 2]
    order = np.concatenate(seen).tolist()
    assert (sorted(order), order != sorted(order)) == (list(range(10)), shuffle)
    assert correct == (np.arange(10) % 2 == labels).sum()


def epoch(source, **options):
    return [x.tolist() for (x,) in dk.batches(source, batch_size=3, **options)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_order_depends_on_seed_and_epoch_alone(shuffle):
    a = np.arange(22).reshape(11, 2)
    expected = epoch(a, shuffle=shuffle, epoch=2)
    dk.init(num_shards=5, seed=99)
    for x in layouts(a):
        assert epoch(x, shuffle=shuffle, epoch=2) == expected
    assert epoch(a, shuffle=shuffle, epoch=2, start=1, drop_last=True) == expected[1:3]
    assert (epoch(a, shuffle=shuffle, epoch=3) != expected) == shuffle
    assert (epoch(a, shuffle=shuffle, epoch=2, seed=1) != expected) == shuffle
    assert len(dk.batches(a, batch_size=3, start=1)) == 3


def test_a_shuffle_without_epoch_is_drawn(mesh):
    a = np.arange(30)
    first, second = epoch(a, shuffle=True), epoch(a, shuffle=True)
    assert first != second
    assert second == epoch(a, shuffle=True, seed=0, epoch=2**62 + 1)
    assert epoch(a, shuffle=True, seed=0) == epoch(a, shuffle=True, epoch=0) != epoch(a)
    with pytest.raises(ValueError, match="start=1 needs `epoch`"):
        epoch(a, shuffle=True, start=1)
    assert mesh.generator.state == {"seed": 0, "draws": 2}
    for seed in 0, 1:
        dk.init(num_shards=5, seed=seed)
        assert (epoch(a, shuffle=True) == first) == (seed == 0)


def test_batches_refuses_at_once():
    with pytest.raises(ValueError, match="one length"):
        dk.batches(np.ones(3), np.ones(4), batch_size=2)
    with pytest.raises(ValueError, match="batch_size=0"):
        dk.batches(np.ones(3), batch_size=0)


def gradients(rank):
    rng = np.random.default_rng(rank)
    shapes = [(), (3, 2), (0,), (200_001,), (5,)]
    arrays = [np.array(rng.normal(size=shape)) for shape in shapes]
    return [*arrays, rng.normal(size=(4, 3)).astype("f4").T, rng.normal(size=(300, 300))[:, ::2]]


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
def test_all_reduce(op, mesh, monkeypatch):
    monkeypatch.setattr(ordered, "SLICE_BYTES", {"cpu": 1 << 17, "cuda": 1 << 17})
    mine = gradients(mesh.rank)
    dk.all_reduce(mine, op)
    for result, *everyones in zip(mine, *map(gradients, range(mesh.num_ranks))):
        np.testing.assert_allclose(result, getattr(np, op)(everyones, 0), 1e-6, 1e-6, strict=True)
    data = b"".join(array.tobytes() for array in mine)
    assert not mesh.comm or data == mesh.comm.bcast(data)


def test_all_reduce_keeps_nan_and_wraps_small_integers(mesh):
    floats, small = np.full(40, np.nan if mesh.rank == 0 else 1.0), np.full(300, 100, "i1")
    dk.all_reduce([floats], "max")
    dk.all_reduce([small])
    assert np.isnan(floats).all()
    assert (small == np.array(100 * mesh.num_ranks).astype("i1")).all()


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_the_weighted_mean_counts_samples(mesh, dtype):
    value, weight = [(1, 30_000), (5, 10_000), (np.nan, 0)][min(mesh.rank, 2)]
    grad = np.full(3, value, dtype)
    dk.all_reduce([grad], "mean", weight=weight)
    assert grad.tolist() == [2 if mesh.num_ranks > 1 else 1] * 3


def test_replicas_on_local_devices(mesh):
    numbers = [mesh.rank * len(mesh.devices) + i + 1 for i in range(len(mesh.devices))]
    entries = [[np.full(size, float(n)) for n in numbers] for size in (2, 200_000)]
    dk.all_reduce(entries, "mean", weight=numbers)
    everyone = np.arange(1, mesh.num_devices + 1)
    assert all((a == np.average(everyone, weights=everyone)).all() for e in entries for a in e)
    replicas = [np.full(2, n) for n in numbers]
    dk.broadcast([replicas])
    assert all((a == 1).all() for a in replicas)


def test_broadcast(mesh):
    for root in range(mesh.num_ranks):
        mine = gradients(mesh.rank)
        dk.broadcast(mine, root)
        for result, expected in zip(mine, gradients(root)):
            np.testing.assert_array_equal(result, expected)


def test_pytorch_tensors_are_written_in_place(mesh):
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.full((3, 2), mesh.rank + 1.0))
    weight.grad = torch.ones(3, 2)
    dk.broadcast(iter([weight]))
    dk.all_reduce([weight.grad])
    assert (weight == 1).all()
    assert (weight.grad == mesh.num_ranks).all()


def test_a_refused_all_reduce_writes_nothing(mesh):
    good, frozen = np.ones(2), np.ones(2)
    frozen.flags.writeable = mesh.rank != 0
    for arrays, options, words in (
        ([good], {"op": "mean", "weight": 0}, "every weight is zero"),
        ([good], {"weight": 2}, "op='mean'"),
        ([good], {"op": "mean", "weight": -mesh.rank - 1}, "negative"),
        ([good], {"op": "prod"}, "one of"),
        ([good, np.ones(2, int)], {"op": "mean"}, "integer"),
        ([good, frozen], {}, "read-only"),
        ([good, [good]], {}, "each must be a list"),
    ):
        with pytest.raises(ValueError, match=words):
            dk.all_reduce(arrays, **options)
    if mesh.num_ranks > 1:
        with pytest.raises(dk.MismatchError, match=r"number 1 is float64 \(1,\)"):
            dk.all_reduce([good, np.ones(mesh.rank)])
    assert good.tolist() == [1, 1]


TIES = {
    "twice": lambda g: [g, g],
    "transposed": lambda g: [g.reshape(2, -1), g.reshape(2, -1).T],
    "overlapping": lambda g: [g[:-1], g[1:]],
    "within": lambda g: [g[2:4], g, g[-1:], g[::-3]],
    "interleaved": lambda g: [g[::2], g[1::2]],
}


@pytest.mark.parametrize("size", [6, 100_000])
@pytest.mark.parametrize("tie", TIES.values(), ids=TIES)
@pytest.mark.filterwarnings("error")
def test_arrays_that_share_memory(mesh, tie, size):
    ramp, scales = np.arange(1.0, size + 1), np.arange(1, mesh.num_ranks + 1)
    for call, scale in [
        (dk.all_reduce, scales.sum()),
        (lambda a: dk.all_reduce(a, "mean", weight=mesh.rank + 1), scales @ scales / scales.sum()),
        (lambda a: dk.broadcast(a, mesh.num_ranks - 1), mesh.num_ranks),
    ]:
        g = ramp * (mesh.rank + 1)
        call(tie(g))
        np.testing.assert_allclose(g, ramp * scale)
    g, norm = ramp.copy(), np.linalg.norm(ramp)
    assert dk.clip_global_norm(tie(g), np.inf) == pytest.approx(norm)
    np.testing.assert_array_equal(g, ramp)
    dk.clip_global_norm(tie(g), 1)
    np.testing.assert_allclose(g, ramp / norm)


def test_one_array_as_every_replica(mesh):
    g, count = np.full(100_000, 3.0), len(mesh.devices)
    dk.all_reduce([[g] * count], "mean", weight=[2] * count)
    assert (g == 3).all()


def test_a_tensor_that_is_listed_twice_is_clipped_once():
    for x in layouts(np.array([3.0, 4.0])):
        assert dk.clip_global_norm([x, x], 1) == 5
        assert x.tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("tie", ["twice", "transposed", "overlapping", "within"])
def test_a_tie_on_one_rank_only_is_refused(mesh, tie):
    if mesh.num_ranks == 1:
        pytest.skip("needs several ranks")
    arrays = TIES[tie](np.arange(6.0) + mesh.rank)
    arrays = arrays if mesh.rank == 1 else [array.copy() for array in arrays]
    before = [array.tolist() for array in arrays]
    for call in dk.all_reduce, dk.broadcast:
        with pytest.raises(dk.MismatchError, match=r"arrays 0 and 1 .* share memory on rank 1"):
            call(arrays)
    assert [array.tolist() for array in arrays] == before
    dk.broadcast(arrays, root=1)
    assert [a.tolist() for a in arrays] == [a.tolist() for a in TIES[tie](np.arange(1.0, 7))]


def test_columns_of_one_array_are_not_tied(mesh):
    columns = list(np.ones((2, 3)) if mesh.rank else np.ones((3, 2)).T)
    dk.all_reduce(columns)
    assert np.array_equal(columns, np.full((2, 3), mesh.num_ranks))


def test_a_tie_on_one_device_only_is_refused():
    mesh, (a, b, c) = dk.init(["cpu"] * 2), np.ones((3, 2))
    for entries in [[a, b], [a, c]], [[a, b], [b, a]]:
        with pytest.raises(dk.MismatchError, match="arrays 0 and 1"):
            dk.all_reduce(entries)
    dk.all_reduce([[a, b], [a, b]])
    assert a.tolist() == b.tolist() == [mesh.num_devices] * 2


def test_an_array_that_repeats_one_element(mesh):
    repeated = np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,))
    assert dk.clip_global_norm([repeated], 1) == 2
    assert repeated.tolist() == pytest.approx([0.5] * 4)
    if mesh.num_ranks > 1:
        with pytest.raises(dk.MismatchError, match="the elements of array 0"):
            dk.all_reduce([np.arange(4.0) if mesh.rank else repeated])


def test_the_advice_for_a_missing_gradient_keeps_the_lists_alike():
    with pytest.raises(TypeError, match=r"zeros.*same parameters"):
        dk.all_reduce([np.ones(2), None])
    with pytest.raises(TypeError, match="leave out"):
        dk.clip_global_norm([np.ones(2), None], 1)


def test_the_documented_accumulation_gives_the_whole_batchs_gradient(mesh):
    torch = pytest.importorskip("torch")
    names, page = {"torch": torch, "dk": dk}, (ROOT / "docs/migrating.md").read_text()
    exec(re.search(r"(def accumulate.*?)```", page, re.DOTALL)[1], names)
    torch.manual_seed(0)
    model, x, y = torch.nn.Linear(3, 1), torch.randn(11, 3), torch.randn(11, 1)
    losses = torch.nn.MSELoss(reduction="none")
    expected = torch.autograd.grad(losses(model(x), y).mean(), list(model.parameters()))
    shares = [np.array_split(rows, mesh.num_ranks)[mesh.rank] for rows in ([*range(10)], [10])]
    names["accumulate"](model, losses, [(x[own], y[own]) for own in shares])
    torch.testing.assert_close(tuple(p.grad for p in model.parameters()), expected)


def test_clip_global_norm():
    for small in layouts(np.ones((3, 3))):
        large = np.ones((4, 4))
        assert (
            dk.clip_global_norm([small, large], 10) == dk.clip_global_norm([small, large], 1) == 5
        )
        np.testing.assert_allclose([*small.numpy().flat, *large.flat], 0.2)


def test_clipping_a_gradient():
    w = dk.ones(4, "f4", split=0, requires_grad=True)
    (w * 1e30).sum().backward()
    assert dk.clip_global_norm([w.grad], 1) == pytest.approx(2e30)
    assert w.grad.tolist() == pytest.approx([0.5] * 4)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_values_that_are_not_finite_cannot_be_clipped(bad):
    values = np.array([1e200, bad])
    for x in dk.split_data(values), values.copy():
        with pytest.raises(ValueError, match="NaN" if np.isnan(bad) else "infinity"):
            dk.clip_global_norm([x], 1)
        np.testing.assert_equal(dk.clip_global_norm([x], 1, check_isfinite=False), bad)
        np.testing.assert_array_equal(x.tolist(), values)


@pytest.mark.parametrize("size", [1e-200, 1e150, 1e200, 4e307])
@pytest.mark.parametrize("limit", [1.0, 1e-30])
@pytest.mark.filterwarnings("error")
def test_clipping_at_the_ends_of_float64(size, limit):
    for first, second in (dk.split_data, np.array), (np.array, np.array), (dk.tensor, dk.tensor):
        x, y = first([3 * size, 0]), second([4j * size])
        assert dk.clip_global_norm([x, y], limit) == pytest.approx(5 * size, rel=1e-14, abs=0)
        unit = limit / 5 if size > 1 else size * min(1, limit / 1e-8)
        np.testing.assert_allclose(x.tolist() + y.tolist(), [3 * unit, 0, 4j * unit], rtol=1e-14)


def test_clipping_refuses_a_tensor_with_a_history():
    x = 2 * dk.ones(4, split=0, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        dk.clip_global_norm([x], 1)
    assert dk.clip_global_norm([x.detach().copy()], 1) == 4


def test_a_tiny_scale_is_not_rounded_to_float16():
    for x in (dk.full(100, 60000, "f2", split=0), np.full(100, 60000, "f2")):
        dk.clip_global_norm([x], 0.01)
        assert x.tolist() == pytest.approx([0.001] * 100, rel=1e-3)


@pytest.mark.parametrize("shuffle", [False, True])
def test_gradients_pass_through_batches(shuffle):
    a = np.arange(7.0)
    for x in layouts(a):
        x.requires_grad_()
        sum((b**2).sum() for (b,) in dk.batches(x, batch_size=3, shuffle=shuffle)).backward()
        for (batch,) in dk.batches({"x": x}, batch_size=3, shuffle=shuffle):
            batch["x"].sum().backward()
        assert x.grad.tolist() == (2 * a + 1).tolist()
