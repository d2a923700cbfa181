"""A masked element is refused wherever it hides, on every rank."""

from collections import deque

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, host

MASKED = np.ma.masked_equal([1.0, -999, 3, 5], -999)


class Variable:
    """As netCDF4's: no array itself, and always read as a masked one."""

    def __init__(self, values):
        self.values = values

    def __array__(self):
        return self.values


HIDDEN = {
    "list": [MASKED],
    "nested": ([MASKED.data], [MASKED]),
    "deque": deque([MASKED]),
    "elements": list(MASKED),
    "variable": Variable(MASKED),
    "variables": [Variable(MASKED)],
}
ENTRANCES = {
    "tensor": dk.tensor,
    "tensor with a dtype": lambda data: dk.tensor(data, "f4"),
    "split_data": dk.split_data,
    "root": lambda data: dk.split_data(data, root=0),
    "from_shards": lambda data: dk.from_shards([data]),
    "mean": dk.mean,
    "operator": lambda data: dk.ones(4, split=0) + data,
    "concat": lambda data: dk.concat([data]),
    "assignment": lambda data: dk.ones(4, split=0).__setitem__(..., data),
    "batches": lambda data: dk.batches(data, batch_size=2),
}


def refused():
    return pytest.raises(TypeError, match=r"masked arrays are not supported.*filled")


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_hidden_masks_are_refused(entrance):
    for data in HIDDEN.values():
        with refused():
            ENTRANCES[entrance](data)


def test_nothing_masked_still_works():
    clean = np.ma.masked_equal([1.0, 2, 3, 5], -999)
    assert_same(dk.split_data(Variable(clean)), clean.data)
    assert_same(dk.tensor([clean, Variable(clean)]), np.array([clean.data] * 2))
    assert_same(dk.arange(4, split=0)[np.ma.array([2, 0])], np.array([2, 0]))


def test_a_masked_index_is_refused():
    x = dk.arange(4, split=0)
    for index in (MASKED > 0, np.ma.masked_equal([0, 1], 1)):
        with refused():
            x[index]


def test_map_shards_refuses_on_every_rank():
    x = dk.split_data(MASKED.data, 4)
    with refused():
        dk.map_shards(lambda rows: np.ma.masked_equal(host(rows), -999), x)
    assert x.sum().item() == -990


def test_map_shards_keeps_no_subclass():
    x = dk.split_data(np.array([[1.0, 2], [3, 4]]), 2)
    for kind in (np.ma.MaskedArray, np.recarray):
        y = dk.map_shards(lambda rows, kind=kind: host(rows).view(kind).copy(), x)
        assert not any(isinstance(shard, kind) for shard in y.local_shards)
        assert_same(y, x.numpy())


def test_a_masked_gradient_is_refused():
    x = dk.ones(4, requires_grad=True)
    y = dk.map_shards(lambda rows: rows, x, vjp=lambda grad, rows: MASKED)
    with refused():
        y.sum().backward()


def test_all_reduce_refuses_one_ranks_mask(mesh):
    with refused():
        dk.all_reduce([MASKED.copy() if mesh.rank == 0 else np.ones(4)])


@pytest.mark.parametrize("split", [None, 0])
def test_a_masked_array_on_the_left_is_refused(split):
    x, masked = dk.ones(4, split=split), MASKED.copy()
    for method in ("__add__", "__mul__", "__truediv__", "__pow__", "__iadd__", "__eq__", "__lt__"):
        with refused():
            getattr(masked, method)(x)
