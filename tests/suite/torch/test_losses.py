"""Any loss gives the gradient of one plain PyTorch process, or is refused."""

import functools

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
    split,
    step,
    torch,
    twins,
)

WEIGHT = torch.tensor([1.0, 10, 0.5, 3]).double()


@both_paths
def test_class_weights(path):
    def make():
        model = nn.Linear(1, 2)
        nn.init.zeros_(model.bias)
        return model

    loss = functools.partial(F.cross_entropy, weight=WEIGHT[:2])
    x, y = torch.zeros(6, 1).double(), torch.tensor([0, 0, 0, 0, 1, 1])
    model, _ = compare(path, make, loss, x, y, counts=[2, 2, 2])
    assert model.bias.grad[0] == pytest.approx(1 / 3)


LOSSES = {
    "alone": F.cross_entropy,
    "scaled": lambda out, y: 3 * nn.CrossEntropyLoss(WEIGHT, label_smoothing=0.1)(out, y) / 2,
    "with another term": lambda out, y: F.cross_entropy(out, y) + out.square().mean(),
    "two": lambda out, y: F.nll_loss(out, y, WEIGHT) + F.cross_entropy(out.flip(1), y),
}


@both_paths
@pytest.mark.parametrize("loss", LOSSES)
def test_ignored_labels(path, loss):
    y = Y.clone()
    y[[0, 4, 10, 11, 12]] = -100  # all of two shards'
    compare(path, linear, LOSSES[loss], X, y)


def test_a_batch_of_ignored_labels_has_pytorchs_nan():
    model, _ = twins(linear)
    assert step("lean", model, F.cross_entropy, X, torch.full((13,), -100)).isnan()
    assert not model.weight.grad.any()


def test_a_mean_within_each_sample_keeps_its_own_denominator():
    def loss(out, y):
        return torch.stack([F.cross_entropy(*sample) for sample in zip(out, y)]).mean()

    y = Y[:12].view(4, 3).clone()
    y[0, :2] = -100
    compare("lean", linear, loss, X[:12].view(4, 3, 4), y, counts=[1, 1, 1, 1])


def info_nce(out, _):
    return F.cross_entropy(out[:, :2] @ out[:, 2:].T, torch.arange(len(out)))


def masked_mean(out, y):
    return (out.square().sum(1) * (y > 0)).sum() / (y > 0).sum().clamp(min=1)


@pytest.mark.parametrize(
    ("loss", "counts"), [(info_nce, [1] * 8), (info_nce, [4, 4]), (masked_mean, COUNTS)]
)
def test_a_loss_across_samples_needs_the_whole_batch(loss, counts):
    x, y = X[: sum(counts)], Y[: sum(counts)]
    model, twin = compare("whole", linear, loss, x, y, counts)
    for _ in range(4):
        with pytest.raises(RuntimeError, match=r"no mean over samples.*parallel\(x\)"):
            step("lean", model, loss, x, y, counts)
    assert_alike(model, twin)


def test_a_loss_that_is_written_for_a_shards_length_is_refused():
    model, _ = twins(linear)
    with pytest.raises(RuntimeError, match=r"not on their join.*parallel\(x\)"):
        step(
            "lean",
            model,
            lambda out, _: F.cross_entropy(out @ out.T, torch.arange(4)),
            X[:8],
            Y[:8],
            [4, 4],
        )


def test_noise_neither_hides_such_a_loss_nor_counts_as_one():
    def noisy(m, x):
        return F.dropout(m.layer(x)) + torch.randn_like(x)

    model, _ = twins(lambda: Lambda(noisy))
    step("lean", model, F.cross_entropy, X, Y)
    model, _ = twins(lambda: Lambda(noisy))
    with pytest.raises(RuntimeError, match="no mean over samples"):
        step("lean", model, info_nce, X, Y)
    model, _ = twins(lambda: Lambda(lambda m, x: m.layer(x) + torch.poisson(x.abs() + 9)))
    step("lean", model, F.cross_entropy, X, Y)


def test_a_loss_that_turns_bad_is_found_later(monkeypatch):
    monkeypatch.setattr("distkit.torch.trials.EVERY", 5)
    model, _ = twins(linear)
    for _ in range(5):
        step("lean", model, F.cross_entropy, X, Y)
    with pytest.raises(RuntimeError, match="no mean over samples"):
        step("lean", model, info_nce, X, Y)


def test_extras_are_summed():
    model, twin = twins(linear)

    def loss(model, x, y):
        out = model(x)
        extras = {"right": (out.argmax(1) == y).sum(), "rows": len(x), "sums": [out.sum(0)]}
        return F.cross_entropy(out, y), extras

    found = model.backward(functools.partial(loss, model), *split(X, Y), has_aux=True)
    assert_close(found, loss(twin, X, Y))
    with pytest.raises(TypeError, match="a pair"):
        model.backward(lambda x: model(x).mean(), *split(X), has_aux=True)


@both_paths
@pytest.mark.parametrize("counts", [[13, 0, 0], [7, 6, 0]])
def test_idle_ranks_scale_and_skip_steps_too(path, counts):
    model, twin = twins(linear)
    scales = []
    for own, way in (model, path), (twin, "plain"):
        scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD(own.parameters(), 0.1)
        for factor in 1, torch.inf, 1:

            def loss(out, y, scaler=scaler, factor=factor):
                return scaler.scale(F.cross_entropy(out, y) * factor)

            optimizer.zero_grad()
            step(way, own, loss, X, Y, counts)
            scaler.step(optimizer)
            scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [2**15] * 2
    assert_alike(model, twin)


def test_a_penalty_on_gradients():
    model, twin = twins(lambda: nn.Sequential(linear(), nn.Tanh()))

    def penalty(model, x):
        (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        return slope.square().mean()

    model.backward(functools.partial(penalty, model), *split(X))
    penalty(twin, X.clone()).backward()
    assert_alike(model, twin)
    with pytest.raises(RuntimeError, match=r"create_graph.*parallel\.backward"):
        penalty(model, X.clone())


def test_ranks_must_compute_the_same_loss(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("needs several ranks")
    model, _ = twins(linear)
    with pytest.raises(dk.MismatchError, match="the gradient of output differs"):
        (model(X).sum() * mesh.rank).backward()
    with pytest.raises(dk.MismatchError, match="the argument input differs"):
        model(X + mesh.rank)
