"""Mappings and dataclasses as batches."""

import collections
import dataclasses
import types

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same

X, Y = np.arange(14.0).reshape(7, 2), np.arange(7)


@dataclasses.dataclass(frozen=True)
class Batch:
    inputs: object
    labels: object
    name: str = "train"


def nest(x=X, y=Y):
    return {"b": Batch(collections.OrderedDict(x=x), y), "mask": None}


def assert_holds(found, x, y):
    assert (list(found), found["mask"], found["b"].name) == (["b", "mask"], None, "train")
    assert (type(found["b"]), type(found["b"].inputs)) == (Batch, collections.OrderedDict)
    assert_same(found["b"].inputs["x"], x)
    assert_same(found["b"].labels, y)


def test_split_gather_and_concat(mesh):
    split = dk.split_data(nest(y=Y.tolist()), counts=[0, 5, 2])
    assert split["b"].labels.counts == (0, 5, 2)
    assert_holds(split, X, Y)
    assert_holds(dk.gather(split), X, Y)
    assert dk.gather(split)["b"].labels.split is None
    assert_holds(dk.concat([split, nest()]), np.concatenate([X, X]), np.concatenate([Y, Y]))
    root = mesh.num_ranks - 1
    assert_holds(dk.split_data(nest() if mesh.rank == root else None, root=root), X, Y)


def test_other_mappings(shared_tmp, mesh):
    for kind in collections.UserDict, types.MappingProxyType:
        assert type(dk.split_data(kind({"x": X}))) is kind
    path = shared_tmp / f"{mesh.rank}.npz"
    np.savez(path, x=X)
    with np.load(path) as file:
        assert_same(dk.split_data(file)["x"], X)


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches(shuffle):
    nested = dk.batches(nest(y=dk.split_data(Y)), Y, batch_size=3, shuffle=shuffle, epoch=0)
    plain = dk.batches(X, Y, batch_size=3, shuffle=shuffle, epoch=0)
    for (found, numbers), (x, y) in zip(nested, plain, strict=True):
        assert_holds(found, x.numpy(), y.numpy())
        assert_same(numbers, y.numpy())


def test_all_reduce_and_broadcast(mesh):
    def own():
        layers = [{"w": np.full(2, mesh.rank + 1.0)}, np.full(3, mesh.rank + 1)]
        pairs = [("layers", layers), ("b", Batch(np.full(1, 10.0 * mesh.rank), np.ones(1), {}))]
        return dict(pairs[:: -1 if mesh.rank % 2 else 1])

    def values(nest):
        return nest["layers"][0]["w"][0], nest["layers"][1][0], nest["b"].inputs[0]

    n, summed, sent = mesh.num_ranks, own(), own()
    dk.all_reduce(summed)
    assert values(summed) == (n * (n + 1) / 2, n * (n + 1) / 2, 5 * n * (n - 1))
    dk.broadcast(sent, root=n - 1)
    assert values(sent) == (n, n, 10 * (n - 1))


def test_errors_name_the_key(mesh):
    with pytest.raises(TypeError, match=r"data\['b'\]\['labels'\]"):
        dk.split_data(nest(y=["text"] * 7))
    with pytest.raises(ValueError, match=r"some lack \['y'\]"):
        dk.concat([{"x": X}, {"x": X, "y": Y}])
    with pytest.raises(ValueError, match=r"\['n'\] must be an array in every operand, or the same"):
        dk.concat([{"n": 1}, {"n": 2}])
    with pytest.raises(ValueError, match="one length"):
        dk.batches(nest(y=Y[1:]), batch_size=2)
    loop = {}
    loop["loop"] = loop
    with pytest.raises(ValueError, match="contains itself"):
        dk.split_data(loop)
    if mesh.num_ranks > 1:
        with pytest.raises(dk.MismatchError, match=r"arrays\[1\]"):
            dk.all_reduce({mesh.rank: np.ones(2)})


def test_lists_that_could_be_replicas_must_say_so():
    with dk.init(["cpu"] * 2, set_default=False) as mesh:
        a, b = np.ones(2), np.ones(2)
        with pytest.raises(ValueError, match="second pair of brackets"):
            dk.all_reduce({"w": [a, b]})
        dk.all_reduce({"w": [[a, b]]})
        assert a[0] == b[0] == mesh.num_devices
