"""`ShardedOptimizer`, against the plain optimizer on one process, bit for bit."""

import functools

import pytest

import distkit as dk

torch = pytest.importorskip("torch")
optim = torch.optim
Sharded = dk.torch.ShardedOptimizer


def parameters(dtype=torch.float32, matrices_only=False):
    """One that outweighs the rest, one in another memory order, one frozen, a scalar and none."""
    torch.manual_seed(0)
    values = [torch.randn(701, 6), torch.randn(5, 33).T, torch.randn(3, 3), torch.randn(9, 4)]
    if not matrices_only:
        images = torch.randn(64, 4, 2, 2).contiguous(memory_format=torch.channels_last)
        values += [images, torch.randn(301), torch.randn(()), torch.randn(0, 2)]
    params = [torch.nn.Parameter(value.to(dtype)) for value in values]
    params[2].requires_grad_(False)
    return params


def groups(params):
    return [{"params": params[:1], "lr": 0.03}, {"params": params[1:]}]


def train(optimizer, params, steps, sparse=False):
    for step in steps:
        for number, param in enumerate(params):
            if param.requires_grad and (number, step) != (3, 0):
                grad = (param.detach() * (step + 3)).sin()
                param.grad = (grad * (grad > 0.9)).to_sparse(1) if sparse else grad
        optimizer.step()
        optimizer.zero_grad()


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "defaults", "dtype"),
    [
        ("AdamW", {}, torch.float32),
        ("AdamW", {"foreach": True, "amsgrad": True}, torch.bfloat16),
        ("Adam", {"fused": True}, torch.float32),
        ("SGD", {"momentum": 0.9, "nesterov": True}, torch.float16),
        *[
            (name, {}, torch.float32)
            for name in "Adadelta Adagrad Adamax ASGD NAdam RAdam RMSprop Rprop".split()  # noqa: SIM905
        ],
        ("SparseAdam", {}, torch.float32),
        ("Adafactor", {}, torch.float32),
        ("Muon", {}, torch.float32),
    ],
)
def test_it_has_the_bits_of_the_plain_optimizer(name, defaults, dtype):
    def trained(make):
        params = parameters(dtype, name in ("Muon", "SparseAdam", "Adafactor", "Adam"))
        optimizer = make(groups(params), lr=0.01, **defaults)
        train(optimizer, params, range(3), sparse=name == "SparseAdam")
        return params, optimizer

    params, sharded = trained(functools.partial(Sharded, optimizer_class=getattr(optim, name)))
    expected, plain = trained(getattr(optim, name))
    assert_same(params, expected)
    found, state = sharded.state_dict(gather=True), plain.state_dict()
    assert found["param_groups"] == state["param_groups"]
    state["state"].pop(7, None)  # nobody keeps that of a parameter without rows
    assert_same(found["state"], state["state"])


def test_each_rank_keeps_its_share(mesh):
    def held(optimizer, params):
        train(optimizer, params, range(2))
        return sum(x.nbytes for state in optimizer.state.values() for x in state.values())

    params = parameters()
    share = held(Sharded(params, optim.AdamW), params) / held(optim.AdamW(params), params)
    assert share <= 1.2 / mesh.num_ranks


def test_schedulers_closures_scalers_and_new_groups_work():
    def trained(make):
        params, scaler = parameters(), torch.amp.GradScaler("cpu")
        optimizer = make(params[:4], lr=0.1)
        schedule = optim.lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 2)

        def backward():
            loss = sum(param.sin().sum() for param in params)
            scaler.scale(loss).backward()
            return loss

        for _ in range(2):
            backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            optimizer.zero_grad()
        optimizer.add_param_group({"params": params[4:], "lr": 0.5})
        return params, optimizer.step(backward)

    assert_same(
        trained(functools.partial(Sharded, optimizer_class=optim.Adam)), trained(optim.Adam)
    )


@pytest.mark.parametrize("name", ["AdamW", "Adafactor"])
@pytest.mark.parametrize("first_is_plain", [False, True])
def test_it_resumes_from_a_checkpoint(shared_tmp, name, first_is_plain):
    kind, matrices_only = getattr(optim, name), name == "Adafactor"
    expected, params = (parameters(matrices_only=matrices_only) for _ in range(2))
    train(kind(groups(expected), lr=0.02), expected, range(4))
    make = kind if first_is_plain else functools.partial(Sharded, optimizer_class=kind)
    train(first := make(groups(params), lr=0.02), params, range(2))
    dk.save_checkpoint(shared_tmp / "run", first.state_dict())
    # Other shards, so that the state has to move to its ranks.
    second = Sharded(groups(params), kind)
    second.load_state_dict(dk.load_checkpoint(shared_tmp / "run", num_shards=4))
    train(second, params, range(2, 4))
    assert_same(params, expected)


class Normalized(optim.SGD):
    def step(self):
        torch.nn.utils.clip_grad_norm_([p for g in self.param_groups for p in g["params"]], 1)
        super().step()


@pytest.mark.parametrize("kind", [optim.LBFGS, Normalized])
def test_an_optimizer_that_couples_parameters_is_refused(kind):
    with pytest.raises(ValueError, match="use it as a plain optimizer"):
        Sharded(parameters(), kind)


def test_a_state_of_other_parameters_is_refused():
    params = parameters()
    train(plain := optim.Adam(params), params, range(1))
    with pytest.raises(ValueError, match=r"groups of \[8\] parameters"):
        Sharded(params[:2], optim.Adam).load_state_dict(plain.state_dict())
    with pytest.raises(ValueError, match=r"parameter 0 has shape \(701, 6\)"):
        Sharded(params[::-1], optim.Adam).load_state_dict(plain.state_dict())


def test_a_learning_rate_that_follows_the_rank_is_refused(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("needs ranks")
    params = parameters()
    with pytest.raises(dk.MismatchError, match="param_groups"):
        train(Sharded(params, optim.SGD, lr=1 + mesh.rank), params, range(1))
