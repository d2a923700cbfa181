"""`parallel(x)`, `collect` and `gather`, against the plain model."""

import copy
import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import distkit as dk
from support.torch_twins import (
    COUNTS,
    F,
    Lambda,
    X,
    assert_alike,
    assert_close,
    linear,
    nn,
    normed,
    split,
    torch,
    twins,
)


class Result(NamedTuple):
    rows: object
    more: object


def nested(m, pair, *, scale, mask, flag=False):
    out = m.layer(pair["a"][0] * pair["b"] * scale) @ mask
    more = {"flat": out.flatten(), "best": out.argmax(1), "shared": m.layer.bias.exp(), "no": None}
    return Result(out, more | {"flag": flag})


@pytest.mark.parametrize("counts", [COUNTS, [0, 13, 0], None])
def test_nested_arguments_and_outputs(counts):
    model, twin = twins(lambda: Lambda(nested), unsplit=["mask"])
    found = []
    for own in model, twin:
        b, scale, mask = (x.clone().requires_grad_() for x in (X.cos(), X[0, 0], X[:4]))
        (a,) = split(X, counts=counts) if counts and own is model else [X]
        out = own({"a": [a], "b": b}, scale=scale, mask=mask, flag=True)
        assert type(out) is Result
        (out.rows.prod(1).std() + out.more["flat"][5] * out.more["shared"].sum()).backward()
        found.append((out, b.grad, scale.grad, mask.grad))
    assert_close(*found)
    assert_alike(model, twin)


def test_several_calls_two_models_and_a_kept_graph():
    (maker, plain_maker), (judge, plain_judge) = twins(normed), twins(normed)
    grads = []
    for make, rate in (maker, judge), (plain_maker, plain_judge):
        loss = (rate(make(X)) * rate(X[:7]).sum(0).sin()).square().mean()
        grads.append(torch.autograd.grad(loss, list(make.parameters()), retain_graph=True))
        assert next(rate.parameters()).grad is None
        loss.backward()
    assert_close(*grads)
    assert_alike(maker, plain_maker)
    assert_alike(judge, plain_judge)


def test_a_graph_is_freed_by_its_backward_pass():
    kept = []

    def forward(m, x):
        kept.append(weakref.ref(x.untyped_storage()))
        return m.layer(x)

    gc.disable()
    try:
        model, _ = twins(lambda: Lambda(forward))
        out = model(X)
        out.sum().backward()
        assert not any(ref() for ref in kept)
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="retain_graph"):
        out.sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mesh, mode):
    model, twin = twins(normed)
    with mode():
        for own in model, twin:
            own(X)
        out = model.eval()(*split(X))
        assert_close(out, twin.eval()(X))
        assert model(X[:0]).shape == (0, 4)
    assert not out.requires_grad and mesh.generator.state["draws"] == 0
    assert_alike(model, twin)


@pytest.mark.parametrize("batch_first", [False, True])
def test_other_batch_axes(batch_first):
    with dk.init(num_shards=3, set_default=False):
        axes = {"input": 0 if batch_first else 1, "hx": 1}
        model, twin = twins(lambda: nn.GRU(4, 4, 2, batch_first=batch_first), batch_axis=axes)
        # Two layers, two steps and two rows in a shard: the shapes do not tell the axes apart.
        x, state = X[:12].view((6, 2, 4) if batch_first else (2, 6, 4)), X[1:].view(2, 6, 4)
        found = [own(x, state) for own in (model, twin)]
        assert_close(*found)
        for out, last in found:
            (out.std() * last.std()).backward()
        assert_alike(model, twin)


@pytest.mark.parametrize(
    ("forward", "error", "words"),
    [
        (lambda m, x: m.layer(x).mean(), RuntimeError, r"no batch axis.*parallel\.backward"),
        (lambda m, x: (x, len(x)), RuntimeError, r"output\[1\] has no batch axis"),
        (lambda m, x: x - x.mean(0), RuntimeError, "mixes the rows"),
        (lambda m, x: x @ x.T, RuntimeError, "mixes the rows"),
        (lambda m, x: F.dropout(x.flip(0)), RuntimeError, "mixes the rows"),
        (lambda m, x: object(), TypeError, r"parallel\.collect"),
    ],
)
def test_outputs_that_cannot_be_joined(forward, error, words):
    with pytest.raises(error, match=words):
        twins(lambda: Lambda(forward))[0](*split(X[:12], counts=[4, 4, 4]))


def test_bad_arguments():
    model, _ = twins(lambda: nn.Bilinear(4, 4, 1))
    with pytest.raises(ValueError, match=r"13 rows, but the argument input2 has 4.*unsplit"):
        model(X, X[:4])
    with pytest.raises(TypeError, match="no argument is a tensor"):
        model(1, 2)
    for options in {"batch_norm": "all"}, {"batch_axis": -1}, {"buffer_rules": {"x": "sum"}}:
        with pytest.raises(ValueError, match=next(iter(options))):
            twins(linear, **options)


def test_the_wrapper_has_the_models_names_and_modes():
    model, twin = twins(lambda: normed().eval())
    holder, plain = nn.ModuleDict({"net": model}), nn.ModuleDict({"net": twin})
    assert not model.training
    assert list(dict(holder.named_parameters())) == list(dict(plain.named_parameters()))
    holder.load_state_dict({name: x + 1 for name, x in plain.state_dict().items()})
    twin.load_state_dict(model.state_dict())
    assert_close(holder.state_dict(), plain.state_dict())
    assert twin[1].running_mean[0] == 1
    assert_close(copy.deepcopy(model)(X), twin(X))
    holder.train().float()
    assert model.module.training and model(X.float()).dtype == torch.float32


def test_collect_seeds_each_shard(mesh):
    model, _ = twins(linear)

    def sample(x, *, word):
        return {"word": word, "out": model(x), "noise": torch.rand(1).item()}

    start = mesh.generator.state
    found = model.collect(sample, *split(X), word="a")
    assert_close(torch.cat([shard["out"] for shard in found]), model.module(X))
    assert [shard["word"] for shard in found] == ["a"] * 4
    noise = [shard["noise"] for shard in found + model.collect(sample, *split(X), word="")]
    assert len(set(noise)) == 8
    mesh.generator.state = start
    assert model.collect(sample, *split(X), word="")[3]["noise"] == noise[3]


def test_gather():
    def collate(rows):
        return {"text": [f"row {len(row)}" for row in rows], "ragged": rows}

    assert_close(
        dk.torch.gather({"x": split(X, X.bfloat16()), "n": 3}), {"x": [X, X.bfloat16()], "n": 3}
    )
    rows = [np.arange(n) for n in range(1, 6)]
    with dk.init(num_shards=7, set_default=False):
        (batch,) = dk.torch.batches(rows, batch_size=5, collate_fn=collate)
        whole = dk.torch.gather(batch)
    assert whole["text"] == [f"row {n}" for n in range(1, 6)]
    assert_close(whole["ragged"], [torch.tensor(row) for row in rows])
