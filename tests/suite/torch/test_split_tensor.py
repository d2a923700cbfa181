"""What a loop for one process does to its batches gives the same here."""

import copy
import pickle
from operator import methodcaller

import numpy as np
import pytest

import distkit as dk
from distkit.core.errors import MismatchError
from support.torch_twins import F, X, Y, assert_alike, assert_close, linear, normed, torch, twins

IMAGES = (torch.arange(7 * 2 * 3 * 4).view(7, 2, 3, 4) * 37 % 101).to(torch.uint8)


def batch(*tensors):
    data = torch.utils.data.TensorDataset(*tensors)
    return next(dk.torch.batches(data, batch_size=len(data)))


def as_plain(nest):
    def convert(x):
        return dk.torch.gather(x.detach(), "cpu") if type(x) is dk.torch.SplitTensor else x

    return torch.utils._pytree.tree_map(convert, nest)


def assert_same(habit, x, loaded=None):
    """In the result, and in what becomes of `x`. Returns whether PyTorch takes the call."""
    ours, theirs, results = batch(x)[0] if loaded is None else loaded.clone(), x.clone(), []
    for operand in ours, theirs:
        torch.manual_seed(0)
        try:
            result = habit(operand)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
            result = error
        results.append(result)
    if isinstance(results[1], Exception):
        assert isinstance(results[0], Exception)
    elif isinstance(results[0], Exception):
        raise results[0]
    elif isinstance(results[1], torch.dtype | torch.device):
        assert results[0] == results[1]
    else:
        torch.testing.assert_close(as_plain(results[0]), results[1], equal_nan=True)
    torch.testing.assert_close(as_plain(ours), theirs, equal_nan=True)
    return not isinstance(results[1], Exception)


def loop(model, batches):
    optimizer, log = torch.optim.SGD(model.parameters(), 0.1), []
    for x, y in batches:
        torch.manual_seed(len(log))
        x, y = x.to("cpu", non_blocking=True).double(), y.to(torch.device("cpu"), torch.long)
        x = x.view(x.size(0), -1) / 2
        x, others = (x - x.mean(0)) / x.std(), torch.randperm(len(x))
        out = model(0.7 * x + 0.3 * x[others] + 0.1 * torch.randn_like(x))
        loss = F.cross_entropy(out, y) + F.mse_loss(out, x) + (x - out).abs().mean()
        loss = loss + (out * F.one_hot(y[others], 4)).mean() + out[torch.arange(len(y)), y].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        best = out.argmax(1, keepdim=True)
        log += [loss.item(), y.size(0), best.eq(y.data.view_as(best)).sum().item()]
        log += [(best[:, 0] == y).sum().item(), (y == best[:, 0]).double().mean().item()]
    return log


def test_a_loop_for_one_process_needs_no_gather():
    model, twin = twins(linear)
    data = torch.utils.data.TensorDataset(X.view(13, 2, 2).float(), Y.int())
    found = loop(model, dk.torch.batches(data, batch_size=6))
    assert_close(found, loop(twin, torch.utils.data.DataLoader(data, batch_size=6)))
    assert_alike(model, twin)


@pytest.mark.filterwarnings("ignore:This overload of")
def test_every_name_that_distkits_tensor_shares_has_pytorchs_meaning():
    names = {name for name in dir(dk.Tensor) if name[0] != "_" and hasattr(torch.Tensor, name)}
    worked, x = set(), X[:5, :3].float() * 3
    (loaded,) = batch(x)
    for name in sorted(names - {"data_ptr"}):
        for given in (), (0,), (1,), (0, 1), (5, 3), (torch.tensor([2, 0, 1]),), (x.flip(0),):

            def habit(x, name=name, given=given):
                found = getattr(x - 1, name)
                return found(*given) if callable(found) else found

            worked |= {name} if assert_same(habit, x, loaded) else set()
    assert worked >= {"std", "var", "max", "min", "repeat", "sort", "split", "take", "transpose"}


def test_every_operator_that_runs_on_shards_gives_the_wholes_result():
    from distkit.torch.rowwise import _ALONG

    x, worked = X[:5].reshape(5, 2, 2).float(), set()
    (loaded,) = batch(x)
    for name in sorted({name.lstrip("_") for name in _ALONG} & set(dir(torch.Tensor))):
        for dim in 0, -3, -1, (0, 1), (1, 2), ():
            worked |= {name} if assert_same(methodcaller(name, dim), x, loaded) else set()
    assert worked >= {"sum", "std", "max", "softmax", "cumsum", "sort", "flip"}


def cutmix(x):
    x[:, :, 1:, :2] = x[torch.randperm(len(x)), :, 1:, :2]


def through_views(x):
    column, twice = x[:, 1], x.transpose(0, 2)
    column += 1
    x[2].zero_()  # which gathers
    twice[0] *= 2
    x[x > 90] = 3
    return column, twice


STAY_SPLIT = [
    lambda x: (x / 255, x.float(), x.half(), x.bfloat16(), x.long(), x.bool(), x.type_as(X)),
    lambda x: (x.flatten(1), x.view(len(x), -1), x.unsqueeze(0), x.permute(0, 2, 3, 1) * 2),
    lambda x: (x.transpose(0, 1), x[:, :1].expand_as(x), x[..., ::2].reshape(7, -1), x.data),
    lambda x: (x.max(1), x.float().std((1, 2), keepdim=True), x.flip(-1), x.unbind(1)),
    lambda x: (torch.cat([x, x], 1), torch.stack([x, x], -1), F.pad(x, (1, 1))),
    lambda x: (F.interpolate(x.float(), scale_factor=2), F.normalize(x.float())),
    lambda x: x * torch.arange(7).view(7, 1, 1, 1) - torch.tensor([1.0, 2]).view(2, 1, 1),
    lambda x: (x + torch.randn_like(x, dtype=torch.float32), torch.zeros_like(x), x.new_ones(2)),
    lambda x: (x.masked_fill(x > 50, 0), torch.where(x > 50, x, 1), x.clamp_(3, 70).sub_(1)),
    lambda x: (x.is_pinned(), x.is_same_size(x[:, 0]), x.size(), x.stride(), x.is_contiguous()),
    lambda x: x.unsqueeze_(1).transpose_(2, 3) + 1,
    lambda x: x.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1).view(7, -1),
]
GATHER = [
    cutmix,
    lambda x: torch.add(x.flip(0), 1, out=x),
    through_views,
    lambda x: (x.float().std(), x.max(0), x[3], x[1:4], x.view(-1), x.roll(1, 0), list(x)),
    lambda x: (torch.cat([x, x]), torch.stack([x, x]), x.repeat(2, 1, 1, 1), x.view(torch.int8)),
    lambda x: (F.one_hot(x[:, 0, 0, 0].long()), F.pad(x[:, 0, 0], (0, 0, 1, 0)), x.unique()),
    lambda x: F.one_hot(x[:, 0, 0, 0].long(), 3),
    lambda x: (x.tolist(), x.numpy(), np.asarray(x), torch.from_dlpack(x), f"{x[0, 0, 0, 1]}" > ""),
    lambda x: (copy.deepcopy([x, x[:, 0]]), pickle.loads(pickle.dumps(x)), torch.as_tensor(x)),
    lambda x: (x.float().normal_(), F.dropout(x.float()), x[:, 0, 0, 0] + x[:, 0, 0, :1]),
    lambda x: torch.arange(9).tensor_split(x[:, 0, 0, 0].long()),
    lambda x: torch.randn_like(x.float().transpose(0, 3).flip(0)),
    lambda x: x.transpose(0, 1).flip(2).transpose(0, 1).view(len(x), -1),
    lambda x: (torch.zeros(7, 2, 3, 4).add_(x), torch.equal(x, x + 1), x[:, :0] + 1, x[:0]),
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("habit", STAY_SPLIT + GATHER)
def test_habits(habit, mode):
    assert assert_same(mode()(habit), IMAGES) or habit is GATHER[6]
    assert_same(mode()(habit), IMAGES[:1])


@pytest.mark.parametrize("habit", STAY_SPLIT)
def test_steps_on_rows_move_no_rows(habit, monkeypatch):
    monkeypatch.setattr("distkit.torch.stores.joined", None)
    habit(*batch(IMAGES))


def test_what_is_made_of_a_batch_is_one():
    def mixed(x, y):
        others = torch.arange(13).flip(0)
        x, y = 0.7 * x + 0.3 * x[others], 0.7 * F.one_hot(y) + 0.3 * F.one_hot(y[others])
        return torch.cat([x, x + 1])[3:], torch.cat([y, y]).double()[3:]

    model, twin = twins(normed)
    model.backward(lambda x, y: F.cross_entropy(model(x), y), *mixed(*batch(X, Y)))
    x, y = mixed(X, Y)
    F.cross_entropy(twin(x), y).backward()
    assert_alike(model, twin)


@pytest.mark.parametrize(
    "step", [lambda x: x.flip(0), lambda x: torch.cat([x, x[:1]]), lambda x: x[:, :5]]
)
def test_steps_on_a_batch_that_has_time_first(step):
    twin = torch.nn.RNN(2, 2).double()
    model = dk.torch.DataParallel(twin, batch_axis=1)
    x = X.view(13, 2, 2)
    assert_close(model(step(batch(x)[0].transpose(0, 1)))[0], twin(step(x.transpose(0, 1)))[0])


def test_backward_names_a_step_that_gave_a_plain_tensor(mesh):
    if mesh.num_shards == 1:
        pytest.skip("the one shard is the batch")
    (model, _), (x, y) = twins(linear), batch(X, Y)
    with pytest.raises(ValueError, match=r"batch\[0\] is as long .* dk\.split_data"):
        model.backward(lambda x, y: F.cross_entropy(model(x), y), x + torch.ones(x.shape), y)


def test_no_null_pointer_is_handed_out():
    with pytest.raises(RuntimeError, match="data pointer"):
        torch.utils.dlpack.to_dlpack(*batch(X))


def test_a_batch_of_one_row_stays_split():
    assert dk.reduce_shards(len, batch(X[:1])[0] - X.mean(0)) == 1


def test_a_batch_gets_a_gradient():
    (model, twin), grads = twins(normed), []
    for call, (x, y) in (model, batch(X, Y)), (twin, (X.clone(), Y)):
        F.cross_entropy(call(x.requires_grad_()) + x[:, :1], y).backward()
        grads.append(x.grad)
    assert_close(*grads)
    assert_alike(model, twin)
    with pytest.raises(RuntimeError, match="needs a gradient"):
        model.backward(lambda x: model(x).mean(), batch(X)[0].requires_grad_())


def test_distkits_functions_take_it_for_a_split_tensor(mesh):
    (x,), same = batch(X), dk.split_data(X)
    assert (x.counts, dk.exp(x).counts, dk.split_data(x).counts) == (same.counts,) * 3
    assert x.local().tolist() == same.local().tolist()
    assert dk.map_shards(lambda rows: 2 * rows, x).counts == same.counts
    assert_close(dk.std(x).item(), X.numpy().std())
    assert dk.reduce_shards(len, x) == 13
    assert dk.concatenate([x, x], axis=1).counts == dk.sum(x=x, axis=1).counts == same.counts
    for view in dk.ravel, dk.transpose, dk.flip, dk.squeeze, dk.asarray, dk.real:
        assert view(x).tolist() == view(same).tolist()
    assert repr(x) == "SplitTensor(shape=(13, 4), dtype=torch.float64)"


@pytest.mark.parametrize(
    "habit",
    [
        lambda x: linear().double()(x),  # the model, but not the wrapped one
        lambda x: x.resize_(2, 2),
        lambda x: setattr(torch.nn.Parameter(X.clone()), "data", x.clone()),
    ],
)
def test_a_refusal_names_gather(habit):
    with pytest.raises(RuntimeError, match=r"dk\.torch\.gather"):
        habit(*batch(X))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: dk.copyto(x, 1.0),
        lambda x: dk.put(x, [0], 1.0),
        lambda x: dk.putmask(x, x > 0, 1.0),
        lambda x: dk.fill_diagonal(x, 1.0),
        lambda x: dk.add.at(x, [0], 1.0),
        lambda x: dk.add(x, 1, x),
        lambda x: dk.exp(x, out=x),
    ],
)
def test_no_write_of_distkits_is_lost(write):
    with pytest.raises(TypeError, match=r"dk\.split_data"):
        write(*batch(X))


def test_ranks_that_draw_differently_are_told(mesh):
    if mesh.num_ranks == 1 or mesh.check == "off":
        pytest.skip("needs ranks that compare")
    torch.manual_seed(mesh.rank)
    for habit in lambda x: x + torch.randn_like(x), lambda x: x[torch.randperm(13)]:
        with pytest.raises(MismatchError, match="manual_seed"):
            dk.reduce_shards(len, habit(*batch(X)))
    with pytest.raises(MismatchError, match=r"at \S*test_split_tensor\.py:.*manual_seed"):
        F.normalize(*batch(X)) - torch.rand(4)


def test_a_large_gather_warns(mesh, monkeypatch):
    if mesh.num_ranks == 1:
        pytest.skip("one rank has all rows anyway")
    monkeypatch.setattr("distkit.torch.stores._LARGE", X.nbytes - 1)
    with pytest.warns(UserWarning, match="std gives every rank a whole batch"):
        batch(X)[0].std()


def test_data_cannot_be_replaced():
    with pytest.raises(RuntimeError, match="copy_"):
        batch(X)[0].data = X


def test_a_shard_cannot_gather():
    (model, _), (x, y) = twins(linear), batch(X, Y)
    with pytest.raises(RuntimeError, match="shard"):
        model.backward(lambda x: model(x).mean() * y.max(), x)
