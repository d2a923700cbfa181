"""`dk.torch`, against plain PyTorch on one process."""

import copy
import random

import numpy as np
import pytest

import distkit as dk
from support.trees import tree_sum

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(13, 4)), RNG.integers(0, 4, 13)
COUNTS = [4, 0, 2, 5, 2, 0]


def made(*layers):
    torch.manual_seed(0)
    return nn.Sequential(*(layer() for layer in layers)).double()


def linear():
    return nn.Linear(4, 4)


def split(*arrays, counts=COUNTS):
    return [dk.split_data(array, counts=counts) for array in arrays]


def shards(*arrays):
    return zip(*(torch.tensor(array).split(COUNTS) for array in arrays))


def grads(model):
    return [p.grad for p in model.parameters()]


def test_rank_0s_state_goes_to_all(mesh):
    model, expected = (made(linear, lambda: nn.BatchNorm1d(4)) for _ in range(2))
    for value in model.state_dict().values():
        value += mesh.rank
    dk.torch.DataParallel(model)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("counts", [COUNTS, [13], [0, 0, 0, 13]])
def test_gradients_are_one_processes(reduction, counts):
    model = made(linear, nn.Tanh, linear, nn.Tanh, linear)
    model[4].weight = model[0].weight
    model[2].requires_grad_(False)
    twin, parallel = copy.deepcopy(model), dk.torch.DataParallel(model)
    for _ in range(2):  # the second call adds to the first
        loss = parallel.backward(
            lambda b: F.cross_entropy(model(b["x"]), b["y"], reduction=reduction),
            dk.split_data({"x": X, "y": Y}, counts=counts),
            reduction=reduction,
        )
        expected = F.cross_entropy(twin(torch.tensor(X)), torch.tensor(Y), reduction=reduction)
        expected.backward()
        torch.testing.assert_close((loss, grads(model)), (expected, grads(twin)))


def test_gradients_and_buffers_follow_the_tree():
    model = made(linear, lambda: nn.BatchNorm1d(4))
    model.register_buffer("mask", torch.tensor([0.1, -torch.inf]))
    twins = []
    for x, y in shards(X, Y):
        twins.append(twin := copy.deepcopy(model) if len(x) else None)
        if twin:
            (F.cross_entropy(twin(x), y) * (len(x) / 13)).backward()
    parallel = dk.torch.DataParallel(model, batch_norm="per_shard")
    parallel.backward(lambda x, y: F.cross_entropy(model(x), y), *split(X, Y))
    for i, grad in enumerate(grads(model)):
        assert torch.equal(grad, tree_sum([twin and grads(twin)[i] for twin in twins]))
    terms = [twin and twin[1].running_var * (n / 13) for twin, n in zip(twins, COUNTS)]
    assert torch.equal(model[1].running_var, tree_sum(terms))
    assert model[1].num_batches_tracked == 1
    assert torch.equal(model.mask, torch.tensor([0.1, -torch.inf]))


@pytest.mark.parametrize("form", ["plain", "bfloat16", "reentrant", "sparse"])
def test_large_gradients_follow_the_tree(form):
    """They are added as they appear, where that changes no bit."""
    from torch.utils.checkpoint import checkpoint

    model = made(lambda: nn.Linear(128, 128, bias=False))
    model.to(torch.bfloat16 if form == "bfloat16" else torch.float32)
    weight, counts, rows = model[0].weight, [3, 2, 1, 0, 2, 4, 1], np.tile(X, 32)

    def loss(x):
        x = x.to(weight.dtype).requires_grad_()
        if form == "sparse":
            return (F.embedding(x[:, 0].abs().long(), weight, sparse=True) * x).sum()
        for _ in range(2):
            x = checkpoint(model, x, use_reentrant=True) if form == "reentrant" else model(x)
        return x.square().sum()

    terms = []
    for x in torch.tensor(rows).split(counts):
        loss(x).backward()
        terms.append(weight.grad.to_dense().float() if len(x) else None)
        weight.grad = None
    dk.torch.DataParallel(model).backward(loss, *split(rows, counts=counts), reduction="sum")
    assert torch.equal(weight.grad.to_dense(), tree_sum(terms).to(weight.dtype))
    assert weight.grad.is_sparse == (form == "sparse")


def test_parameters_that_some_shards_use_or_none():
    model = made(linear, lambda: nn.BatchNorm1d(4), linear)
    twin = copy.deepcopy(model)

    def loss(model, x):
        return (model[:2](x) ** 3).sum() if len(x) else x.sum()

    parallel, rows = dk.torch.DataParallel(model, batch_norm="per_shard"), np.arange(13)
    chosen = split(X, (rows >= 6) & (rows < 11))
    parallel.backward(lambda x, used: loss(model, x[used]), *chosen, reduction="sum")
    loss(twin, torch.tensor(X[6:11])).backward()
    torch.testing.assert_close(grads(model), grads(twin))
    assert model[2].weight.grad is None
    torch.testing.assert_close(model[1].running_mean, twin[1].running_mean * 5 / 13)


def test_gradients_that_are_views_of_one_tensor():
    model = nn.ParameterList([torch.ones(2, 2), torch.ones(2, 2)]).double()
    parallel = dk.torch.DataParallel(model)
    parallel.backward(
        lambda x: ((model[0].view(4) + model[1].view(4)) * x.sum(0)).sum(),
        *split(X),
        reduction="sum",
    )
    torch.testing.assert_close(grads(model), [torch.tensor(X.sum(0)).view(2, 2)] * 2)


def test_sparse_gradients_and_memory_formats():
    model = made(lambda: nn.Embedding(9, 8, sparse=True), lambda: nn.Conv2d(2, 3, 2))
    model.to(memory_format=torch.channels_last)
    twin = copy.deepcopy(model)

    def loss(model, y):
        return model[1](model[0](y).view(-1, 2, 2, 2)).square().mean()

    dk.torch.DataParallel(model).backward(lambda y: loss(model, y), *split(Y))
    loss(twin, torch.tensor(Y)).backward()
    assert model[0].weight.grad.is_sparse
    assert model[1].weight.grad.stride() == model[1].weight.stride()
    torch.testing.assert_close(*([g.to_dense() for g in grads(m)] for m in (model, twin)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_and_bfloat16_weights(dtype):
    model, twin = made(linear).to(dtype), made(linear)
    parallel = dk.torch.DataParallel(model)
    with torch.autocast("cpu", torch.bfloat16):
        parallel.backward(lambda x, y: F.cross_entropy(model(x.float()), y), *split(X, Y))
    F.cross_entropy(twin(torch.tensor(X)), torch.tensor(Y)).backward()
    torch.testing.assert_close(grads(model), [g.to(dtype) for g in grads(twin)], atol=0.02, rtol=0)


def test_draws_follow_the_shard_and_distkits_generator(mesh):
    model = nn.ParameterList([torch.ones(13, 40)])
    parallel = dk.torch.DataParallel(model)

    def masks():
        model.zero_grad()
        rows = dk.split_data(np.arange(13), 13)
        parallel.backward(lambda i: F.dropout(model[0][i]).sum() * random.random(), rows)
        return model[0].grad

    torch.manual_seed(mesh.rank)
    own, start = (torch.get_rng_state(), random.getstate()), mesh.generator.state
    first, second = masks(), masks()
    assert len(torch.cat([first, second]).bool().unique(dim=0)) == 26
    assert torch.equal(torch.get_rng_state(), own[0]) and random.getstate() == own[1]
    torch.manual_seed(99)
    mesh.generator.state = start
    assert torch.equal(masks(), first)


def test_an_error_reaches_every_rank_and_changes_nothing():
    model = made(linear, lambda: nn.BatchNorm1d(4))
    parallel = dk.torch.DataParallel(model)
    parallel.backward(lambda x: model(x).square().mean(), *split(X))
    before = copy.deepcopy((model.state_dict(), grads(model)))
    with pytest.raises(ZeroDivisionError, match=r"DataParallel\.backward, for shard 3"):
        parallel.backward(lambda x, i: model(x).mean() * (1 / (7 not in i)), *split(X, range(13)))
    with pytest.raises(ValueError, match="one real number"):
        parallel.backward(model, *split(X))
    with pytest.raises(TypeError, match="nothing in the batch is split"):
        parallel.backward(model, torch.tensor(X))
    assert parallel.backward(model, *split(X[:0], counts=[0, 0])).isnan()
    torch.testing.assert_close((model.state_dict(), grads(model)), before, rtol=0, atol=0)


def test_reduce_shards_returns_torchs_tensors():
    found = dk.reduce_shards(lambda y: torch.tensor(y.tolist()).bfloat16().sum(), *split(Y))
    torch.testing.assert_close(found, torch.tensor(Y.sum()).bfloat16())


class Noisy:
    def __init__(self):
        self.read = []

    def __len__(self):
        return 7

    def __getitem__(self, i):
        self.read.append(i)
        noise = [torch.rand(1).item(), np.random.rand(), random.random()]
        return {"i": i, "noise": torch.tensor(noise), "name": f"sample {i}"}


def noise_by_sample(**options):
    batches = dk.gather(
        dk.concat([{**b, "name": None} for b in dk.torch.batches(Noisy(), **options)])
    )
    return batches["noise"].numpy()[np.argsort(batches["i"].numpy())]


def test_a_rank_loads_its_own_samples_in_the_order_of_batches():
    dataset, own, order = Noisy(), [], {"batch_size": 3, "shuffle": True, "epoch": 2, "start": 1}
    loaded = dk.torch.batches(dataset, **order)
    assert len(loaded) == 2
    for batch, (numbers,) in zip(loaded, dk.batches(np.arange(7), **order), strict=True):
        assert (batch["i"].counts, batch["i"].tolist()) == (numbers.counts, numbers.tolist())
        fit = dk.reduce_shards(lambda b: b["name"].count(f"sample {int(b['i'][0])}"), batch)
        assert fit == np.count_nonzero(numbers.counts)
        own += numbers.local().tolist()
    assert dataset.read == own


def test_augmentation_follows_the_sample():
    noise = noise_by_sample(batch_size=7)
    assert len(np.unique(noise)) == 21
    assert (noise_by_sample(batch_size=2, shuffle=True, epoch=0) == noise).all()
    assert (noise_by_sample(batch_size=7, epoch=1) != noise).all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_pass_has_a_new_augmentation(mesh, shuffle):
    first, second = (noise_by_sample(batch_size=7, shuffle=shuffle) for _ in range(2))
    assert (first != second).all()
    assert mesh.generator.state["draws"] == 2 * shuffle
    dk.seed(0)
    assert (noise_by_sample(batch_size=3, shuffle=shuffle) == first).all()


def test_a_resumed_run_goes_on_with_its_passes(shared_tmp):
    noise_by_sample(batch_size=7)
    second = noise_by_sample(batch_size=7)
    dk.save_checkpoint(shared_tmp / "run", 1)
    third = noise_by_sample(batch_size=7)
    dk.init(seed=0)
    dk.load_checkpoint(shared_tmp / "run")
    assert (noise_by_sample(batch_size=2, start=1) == second[2:]).all()
    assert (noise_by_sample(batch_size=7) == third).all()


def test_shards_may_be_padded_to_different_lengths():
    def padded(rows):
        return nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor([*map(len, rows)])

    with dk.init(num_shards=3, set_default=False):
        rows, model = [torch.ones(n) for n in range(1, 6)], nn.ParameterList([torch.ones(())])
        ((tokens, lengths),) = dk.torch.batches(rows, batch_size=5, collate_fn=padded)
        assert (type(tokens), lengths.tolist()) == (dk.torch.PerShard, [1, 2, 3, 4, 5])
        dk.torch.DataParallel(model).backward(lambda x: x.sum() * model[0], tokens, reduction="sum")
        assert model[0].grad == 15


def test_a_datasets_error_reaches_every_rank():
    with pytest.raises(KeyError, match="for sample 2"):
        list(dk.torch.batches({0: 0, 1: 1, 3: 3}, batch_size=3))
    with pytest.raises(TypeError, match="map-style"):
        dk.torch.batches(iter([1]), batch_size=1)


def test_a_schedule_of_stages_resumes(shared_tmp):
    schedulers = torch.optim.lr_scheduler

    def schedule():
        optimizer = torch.optim.SGD(linear().parameters(), 1.0)
        stages = [schedulers.ConstantLR(optimizer), schedulers.MultiStepLR(optimizer, [1], 0.5)]
        optimizer.step()
        return schedulers.SequentialLR(optimizer, stages, [2])

    dk.save_checkpoint(shared_tmp / "schedule", schedule().state_dict())
    resumed = schedule()
    resumed.load_state_dict(dk.load_checkpoint(shared_tmp / "schedule"))
    for _ in range(3):
        resumed.step()
    assert resumed.get_last_lr() == [0.5]


@pytest.mark.parametrize("module", [dk, dk.torch])
def test_loading_a_batch_shows_in_a_profile(module):
    with dk.profile() as profile:
        list(module.batches(np.arange(5), batch_size=2))
    assert {row["calls"] for row in profile.rows if row["op"] == "next_batch"} == {3}


@pytest.mark.parametrize(
    "write", [dk.all_reduce, dk.broadcast, lambda arrays: dk.clip_global_norm(arrays, 0.1)]
)
def test_a_write_does_not_go_behind_autograds_back(write):
    w = torch.ones(3, requires_grad=True)
    loss = (w * w).sum()
    with pytest.raises(RuntimeError, match="detach"):
        write([loss])
    write([loss.detach().clone(), w])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        write([torch.ones(3)])


def test_gradients_that_would_end_at_a_shard_are_refused():
    model, x = nn.ParameterList([torch.ones(())]), dk.ones(5, split=0, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        dk.torch.DataParallel(model).backward(lambda x: x.sum() * model[0], x)
    with pytest.raises(RuntimeError, match="detach"):
        dk.reduce_shards(lambda x: len(x) * model[0], x.detach())
    with pytest.raises(RuntimeError, match="detach"):
        list(dk.torch.batches(torch.ones(5, 2) * model[0], batch_size=2))
    with torch.no_grad():
        assert dk.reduce_shards(lambda x: len(x) * model[0], x.detach()) == 5
