"""Code that was written for one whole batch, and that shards would silently get wrong."""

import functools

import pytest

from support.torch_twins import F, Lambda, X, assert_alike, assert_close, nn, split, torch, twins


def deep():
    return nn.Sequential(nn.Linear(X.shape[1], 4), nn.Tanh(), nn.BatchNorm1d(4))


def test_a_hook_may_store_in_its_module_but_not_where_shards_overwrite_it():
    shared = {}

    def store(module, _, out):
        module.seen = shared["seen"] = out.detach()

    model, twin = twins(deep)
    for own in model.module, twin:
        own[0].register_forward_hook(store)
    F.mse_loss(twin(X), twin[0].seen).backward()
    model.backward(lambda x: F.mse_loss(model(x), model.module[0].seen), *split(X))
    assert_alike(model, twin)
    rows = split(X[:12], counts=[2] * 6)
    with pytest.raises(RuntimeError, match="another has stored"):
        model.backward(lambda x: F.mse_loss(model(x), shared["seen"]), *rows)
    with pytest.raises(RuntimeError, match="another has stored"):
        model.collect(lambda x: (model(x), shared["seen"]), *rows)


def test_shards_may_share_a_cache_and_a_log():
    cache, log = {}, [torch.zeros(())]

    def forward(m, x):
        ones = cache.setdefault("ones", x.new_ones(4) + torch.ones(4).to(x))
        log[0] = log[0] + x.sum()
        return m.layer(x) * ones

    model, twin = twins(lambda: Lambda(forward))
    for _ in range(4):
        cache.clear()
        assert_close(model(*split(X)), twin(X))


@pytest.mark.parametrize("keeps_graph", [False, True])
def test_an_extra_loss_in_an_attribute_is_refused(keeps_graph):
    def forward(m, x):
        hidden = m.layer(x)
        m.extra = hidden.square().mean()
        return hidden.tanh()

    model, _ = twins(lambda: Lambda(forward))
    loss = model(*split(X)).mean() + model.extra
    with pytest.raises(RuntimeError, match="covers only one shard"):
        loss.backward(retain_graph=keeps_graph)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("counts", [[1, 1, 1], [2, 2, 1]])
def test_a_bare_squeeze_is_refused_at_a_short_last_batch(counts, width):
    model, twin = twins(lambda: Lambda(lambda m, x: m.layer(x)[:, :width].squeeze()))
    for _ in range(4):
        assert_close(model(*split(X, counts=[5, 4, 4])), twin(X))
    with pytest.raises(RuntimeError, match="name the axis"):
        model(*split(X[: sum(counts)], counts=counts))


@pytest.mark.parametrize("wrap", [functools.partial, torch.enable_grad()])
def test_each_wrapped_loss_has_its_own_trials(wrap):
    model, _ = twins(deep)
    for _ in range(4):
        model.backward(wrap(lambda x: model(x).exp().mean()), *split(X))
    with pytest.raises(RuntimeError, match="no mean over samples"):
        model.backward(wrap(lambda x: model(x).logsumexp(0).sum()), *split(X))


def test_batch_norm_of_what_every_shard_has_is_refused():
    def make():
        model = Lambda(lambda m, x: x @ m.norm(m.layer.weight))
        model.norm = nn.BatchNorm1d(4)
        return model

    with pytest.raises(RuntimeError, match="does not grow"):
        twins(make)[0](*split(X))
    model, twin = twins(make, batch_norm="per_shard")
    model(*split(X)).exp().sum().backward()
    twin(X).exp().sum().backward()
    assert_alike(model, twin)


@pytest.mark.parametrize(
    "noise",
    [
        lambda h: torch.normal(h, 0.1) + h,
        lambda h: h + torch.normal(0, 1, size=h.shape),
        lambda h: h * torch.empty_like(h).exponential_(),
        lambda h: h[:, torch.randperm(4)],
        nn.RReLU(),
        F.gumbel_softmax,
    ],
)
def test_noise_does_not_hide_that_rows_are_mixed(noise):
    model, _ = twins(lambda: Lambda(lambda m, x: noise(m.layer(x))))
    assert model(*split(X)).shape == X.shape
    model, _ = twins(lambda: Lambda(lambda m, x: noise(m.layer(x - x.mean(0)))))
    with pytest.raises(RuntimeError, match="mixes the rows"):
        model(*split(X))


def test_mixup_within_forward_is_refused():
    model, _ = twins(lambda: Lambda(lambda m, x: m.layer(x + x[torch.randperm(len(x))])))
    with pytest.raises(RuntimeError, match="mixes the rows"):
        model(*split(X))
