"""Batch norm, buffers, hooks and weights are those of one plain PyTorch process, or are refused."""

import copy
import random
import threading

import numpy as np
import pytest

import distkit as dk
from support.torch_twins import (
    COUNTS,
    F,
    Lambda,
    X,
    Y,
    assert_alike,
    assert_close,
    both_paths,
    compare,
    linear,
    nn,
    normed,
    split,
    step,
    torch,
    twins,
)


@both_paths
@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.SyncBatchNorm])
@pytest.mark.parametrize("counts", [COUNTS, [0, 0, 13], [1, 12, 0, 0, 0, 0]])
def test_batch_norm(path, norm, counts):
    model, twin = compare(path, lambda: normed(norm), F.cross_entropy, X + 100, counts=counts)
    assert_close(model.eval()(X), twin.eval()(X))


@both_paths
def test_batch_norm_of_images(path):
    def make():
        bare = nn.BatchNorm2d(3, affine=False, track_running_stats=False)
        instance = nn.InstanceNorm2d(3, track_running_stats=True)
        layers = nn.BatchNorm2d(1), nn.Conv2d(1, 3, 1), bare, nn.ReLU(True), instance, nn.Flatten()
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    compare(path, make, F.cross_entropy, X.view(13, 1, 2, 2))


@both_paths
@pytest.mark.parametrize("reentrant", [False, True])
def test_batch_norm_and_dropout_under_checkpointing(mesh, path, reentrant):
    from torch.utils.checkpoint import checkpoint

    class Net(nn.Sequential):
        def forward(self, x):
            if self.saves:
                return checkpoint(self[1], self[0](x), use_reentrant=reentrant)
            return self[1](self[0](x))

    grads, start = [], mesh.generator.state
    for Net.saves in False, True:
        model, _ = twins(lambda: Net(linear(), nn.Sequential(nn.Dropout(), normed())))
        mesh.generator.state = start
        step(path, model, F.cross_entropy, X, Y)
        grads.append([p.grad for p in model.parameters()])
    assert_close(*grads)


@both_paths
def test_batch_norm_in_half_precision(path):
    model, twin = twins(normed)
    with torch.autocast("cpu", torch.bfloat16):
        step(path, model.float(), F.cross_entropy, X.float(), Y)
    step("plain", twin, F.cross_entropy, X, Y)
    for p, q in zip(model.parameters(), twin.parameters()):
        torch.testing.assert_close(p.grad.double(), q.grad, rtol=0, atol=0.03)


@both_paths
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_batch_norm_in_torchscript_is_refused_while_it_trains(path):
    plain = normed().double()
    model = dk.torch.DataParallel(torch.jit.script(copy.deepcopy(plain)))
    with pytest.raises(RuntimeError, match="the batch norm 1 is in TorchScript"):
        step(path, model, F.cross_entropy, X, Y)
    plain.load_state_dict(model.state_dict())
    for own, way in (model, path), (plain, "plain"):
        step(way, own.eval(), F.cross_entropy, X, Y)
    assert_alike(model, plain)


def test_shards_that_part_ways_or_fail_between_norms():
    model, twin = twins(normed)

    def loss(x, used):
        return model(x[used]).square().sum() if used.any() else x.sum() * 0

    with pytest.raises(RuntimeError, match=r"batch norm 1 of 4 channels.*per_shard"):
        model.backward(loss, *split(X, torch.arange(13) < 4), reduction="sum")

    def fails_late(x, rows):
        hidden = model.module[:2](x)
        if hidden.requires_grad and 11 in rows:
            hidden.register_hook(lambda _: 1 / 0)
        return model.module[2:](hidden).square().mean()

    with pytest.raises(ZeroDivisionError, match="for shard 4"):
        model.backward(fails_late, *split(X, torch.arange(13)))
    assert_alike(model, twin)
    assert [type(m) for m in model.module.modules()] == [type(m) for m in twin.modules()]
    compare("lean", normed, F.cross_entropy)


def in_place(m, x):
    with torch.no_grad():
        m.layer.bias += x.mean(0)
    return m.layer(x)


def through_data(m, x):
    m.layer.bias.data.add_(x.mean(0))
    return m.layer(x)


@both_paths
@pytest.mark.parametrize(
    ("make", "x", "remedy"),
    [
        (lambda: nn.Embedding(4, 4, max_norm=1), Y, "renorm_"),
        (lambda: Lambda(in_place), X, "changes the parameter layer.bias"),
        (lambda: Lambda(through_data), X, "changes the parameter layer.bias"),
    ],
)
def test_a_forward_pass_may_not_change_a_parameter(path, make, x, remedy):
    with pytest.raises(RuntimeError, match=remedy):
        step(path, twins(make)[0], F.cross_entropy, x, Y)


@both_paths
@pytest.mark.parametrize("how", ["learning rate", "one element"])
def test_replicas_that_drift_apart(mesh, path, how):
    model, _ = compare(path, linear, F.cross_entropy)
    if how == "learning rate":
        torch.optim.SGD(model.parameters(), 0.1 * (1 + mesh.rank)).step()
    else:
        model.weight.data[3, 1] += 1e-12 * mesh.rank
    if mesh.num_ranks > 1:
        with pytest.raises(dk.MismatchError, match="model's weight differs between rank 0 and"):
            step(path, model, F.cross_entropy, X, Y)


@pytest.mark.parametrize("kind", [nn.Parameter, torch.Tensor.requires_grad_])
def test_a_trained_tensor_outside_the_model(kind):
    ours, theirs = (kind(torch.ones(()).double()) for _ in range(2))
    model, twin = twins(linear)
    with pytest.raises(RuntimeError, match=r"not the model's.*parallel\(x\)"):
        step("lean", model, lambda out, y: F.cross_entropy(out * ours, y), X, Y)
    with pytest.raises(RuntimeError, match="not the model's"):
        twins(lambda: Lambda(lambda m, x: m.layer(x) * ours))[0](*split(X))
    ours.grad = None
    step("whole", model, lambda out, y: F.cross_entropy(out * ours, y), X, Y)
    step("plain", twin, lambda out, y: F.cross_entropy(out * theirs, y), X, Y)
    assert_close(ours.grad, theirs.grad)
    assert_alike(model, twin)


@both_paths
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_buffers_with_known_rules(path):
    from torch.ao.quantization import MinMaxObserver

    def make():
        norms = nn.utils.parametrizations.spectral_norm(linear()), nn.utils.spectral_norm(linear())
        return nn.Sequential(MinMaxObserver(), *norms)

    x = torch.arange(12.0).double()[:, None].expand(-1, 4)
    model, _ = compare(path, make, F.cross_entropy, x, Y[:12], counts=[4, 4, 4])
    assert (model.module[0].min_val, model.module[0].max_val) == (0, 11)


def counting(m, x):
    m.seen += len(x)
    return m.layer(x)


def queueing(m, x):
    m.seen = torch.cat([m.seen, x[:, 0]])[-8:]
    return m.layer(x)


@both_paths
def test_a_counter_needs_a_rule_and_a_queue_is_refused(path):
    for fn, start in (counting, torch.tensor(5)), (queueing, torch.zeros(8)):
        model, twin = twins(lambda fn=fn, start=start: Lambda(fn, seen=start))
        with pytest.raises(RuntimeError, match=r"changes the buffer seen.*buffer_rules"):
            step(path, model, F.cross_entropy, X[:12], Y[:12], [4, 4, 4])
        assert_alike(model, twin)
    rules = {"seen": "sum"}
    compare(
        path, lambda: Lambda(counting, seen=torch.tensor(5)), F.cross_entropy, buffer_rules=rules
    )


@both_paths
def test_hooks_see_the_whole_gradient_once(path):
    model, twin = twins(linear)
    seen = {model: [], twin: []}
    for own, way in (model, path), (twin, "plain"):
        own.weight.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
        own.bias.register_post_accumulate_grad_hook(lambda p, own=own: seen[own].append(p.grad + 0))
        for _ in range(2):
            step(way, own, F.cross_entropy, X, Y)
    assert_alike(model, twin)
    assert_close(seen[model], seen[twin])


@both_paths
def test_sparse_rows_whose_gradient_is_zero_are_visited(path):
    model, twin = twins(lambda: nn.Embedding(6, 4, sparse=True))
    for own, way in (model, path), (twin, "plain"):
        optimizer = torch.optim.SparseAdam(own.parameters(), 0.1)
        for weights in torch.ones(13), (Y != 2).double():
            optimizer.zero_grad()
            step(way, own, lambda out, w: (out.sum(1) * w).mean(), Y, weights)
            optimizer.step()
    assert_close(model.weight, twin.weight)


def test_modes_reach_every_thread():
    def modes(_):
        return np.array([[torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")]], int)

    with dk.init(["cpu"] * 2, set_default=False) as mesh:
        count = mesh.num_devices
        x = dk.zeros((count, 1 << 17), split=0)
        model, _ = twins(lambda: Lambda(lambda m, x: torch.tensor(modes(x)).expand(len(x), 2)))
        with torch.no_grad(), torch.autocast("cpu"):
            assert dk.reduce_shards(modes, x).tolist() == [[0, count]]
            assert dk.map_shards(modes, x, per_shard=True).tolist() == [[0, 1]] * count
            assert model(x).tolist() == [[0, 1]] * count
        assert dk.reduce_shards(modes, x).tolist() == [[count, 0]]


@both_paths
def test_devices_work_at_once_on_replicas(path):
    both = threading.Barrier(2, timeout=20)

    class Waiting(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.Tensor.sum and torch.is_grad_enabled():
                both.wait()
            return super().__torch_function__(func, types, args, kwargs)

    large = torch.zeros(1 << 16).as_subclass(Waiting)

    def forward(m, x):
        m.kept = m.layer(x)
        if m.waits:
            large.sum()
        return m.kept

    with dk.init(["cpu"] * 2, set_default=False) as mesh:
        model, twin = twins(lambda: Lambda(forward))
        model.module.waits, twin.waits, count = False, False, mesh.num_devices
        for _ in range(3):  # trials run on one thread
            step(path, model, F.cross_entropy, X[:count], Y[:count], [1] * count)
        model.zero_grad()
        model.module.waits = True
        step(path, model, F.cross_entropy, X[:count], Y[:count], [1] * count)
        step("plain", twin, F.cross_entropy, X[:count], Y[:count])
        assert_alike(model, twin)


@both_paths
def test_the_bits_are_those_of_one_device(mesh, path):
    """With dropout between large products and norms, and gradients that travel on their own."""

    def noise(m, x):
        return x * random.random() + np.random.randn()

    def trained(**where):
        with dk.init(num_shards=5, seed=1, set_default=False, **where):
            wide = nn.Linear(4, 300), nn.Dropout(), nn.Linear(300, 300), nn.BatchNorm1d(300)
            noisy = [Lambda(noise), nn.BatchNorm1d(300, track_running_stats=False)] * 3
            last = *noisy, Lambda(noise), nn.Dropout(), nn.Linear(300, 4)
            model = nn.Sequential(*wide, *last)
            model.load_state_dict(start or model.state_dict())
            model = dk.torch.DataParallel(model)
            start.update(start or copy.deepcopy(model.state_dict()))
            for _ in range(2):
                step(path, model, F.cross_entropy, X.float(), Y, [3, 3, 2, 4, 1])
        return model.state_dict(), [p.grad for p in model.parameters()]

    start, alone = {}, {"comm": mesh.comm.Split(mesh.rank)} if mesh.comm else {}
    found = trained(devices=["cpu"] * 2), trained()
    expected = trained(devices="cpu", **alone)
    torch.testing.assert_close(found, (expected, expected), rtol=0, atol=0)


@both_paths
@pytest.mark.parametrize("has_norm", [False, True])
def test_over_a_network_gradients_travel_during_the_backward_pass(
    mesh, monkeypatch, path, has_norm
):
    if mesh.num_ranks == 1:
        pytest.skip("needs several ranks")
    sent, fails = [], []

    def watch(grad):
        sent.append(mesh.transport.bytes_sent)
        if fails and mesh.rank == 1:
            raise KeyError("late")

    class Watched(nn.Sequential):
        def forward(self, x):
            # A node's hook, since one on a tensor would keep the gradients back.
            if (hidden := self[0](x)).requires_grad:
                hidden.grad_fn.register_prehook(watch)
            return self[4](self[3](self[2](self[1](hidden))))

    def make():
        wide = nn.Linear(4, 200), nn.Linear(200, 200), nn.Linear(200, 4)
        return Watched(linear(), *wide, nn.BatchNorm1d(4) if has_norm else nn.Identity())

    expected, _ = compare(path, make, F.cross_entropy, counts=[3, 3, 2, 4, 1])
    monkeypatch.setattr(mesh.transport, "uses_network", True)
    model, _ = twins(make)
    fails.append(True)
    with pytest.raises(KeyError, match="late"):
        step(path, model, F.cross_entropy, X, Y, [3, 3, 2, 4, 1])
    fails.clear()
    before = mesh.transport.bytes_sent
    step(path, model, F.cross_entropy, X, Y, [3, 3, 2, 4, 1])
    # Threads of further shards do not send, and GPUs sum after the pass.
    if mesh.is_on_cpus and len(mesh.devices) == 1 and not has_norm:
        assert sent[-1] - before >= model.module[2].weight.nbytes // 2
    monkeypatch.setattr("distkit.torch.courier._SLICE_BYTES", 7 << 10)
    sliced, _ = compare(path, make, F.cross_entropy, counts=[3, 3, 2, 4, 1])
    for p, q, r in zip(model.parameters(), expected.parameters(), sliced.parameters()):
        assert torch.equal(p.grad, q.grad) and torch.equal(r.grad, q.grad)
    compare(path, make, F.cross_entropy, counts=[13])


def test_a_refusal_names_the_one_buffer_of_several_that_breaks_its_rule():
    def forward(m, x):
        m.calls += 1
        m.rows += len(x)
        return m.layer(x)

    buffers = {name: torch.zeros(2) for name in ("calls", "rows")}
    rules = dict.fromkeys(buffers, "same")
    model, _ = twins(lambda: Lambda(forward, **buffers), buffer_rules=rules)
    with pytest.raises(RuntimeError, match="the buffer rows, to different values"):
        model(*split(X))
