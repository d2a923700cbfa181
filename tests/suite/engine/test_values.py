"""A write changes no tensor but the views of its own, and is in place when it can be."""

import copy
import pickle

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, host, layouts

A = np.arange(12.0).reshape(4, 3)
WRITES = [
    lambda x: x.__iadd__(1),
    lambda x: x.__setitem__(..., -1),
    lambda x: x.__setitem__([0], -1),
    lambda x: x.__setitem__((slice(1, None), [0]), -1),
    lambda x: x.__setitem__(np.ones(len(x), bool), -1),
    lambda x: x.__setitem__(np.s_[:, :1], x[:, -1:]) or x.__iadd__(1),
    lambda x: dk.exp(x, out=x),
    lambda x: x.normal_(),
]
# These share memory with their operand until one of the two is written to.
SHARERS = [
    dk.gather,
    copy.copy,
    copy.deepcopy,
    lambda x: dk.array(x.T),
    lambda x: x.reshape(x.shape[::-1]).flatten().reshape(x.shape),
    lambda x: dk.split_data(x, counts=x.counts, batch_axis=x.split or 0),
    lambda x: dk.array(dk.unfold(x, 1, 2)),
    lambda x: dk.concat([x]),
    lambda x: dk.roll(x, 0, 0),
    lambda x: dk.array(dk.broadcast_to(x, x.shape)),
    lambda x: dk.map_shards(lambda a: a, x),
    lambda x: dk.array_write(x, 0)[0],
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_changes_no_other_tensor(write):
    for split in (None, 0):
        for share in SHARERS:
            x = dk.tensor(A, split=split)
            y, other = share(x), share(x)
            before = other.numpy()
            write(y)
            assert_same(x, A)
            write(x)
            assert_same(other, before)


@pytest.mark.parametrize("write", WRITES)
def test_an_unshared_tensor_is_written_in_place(write):
    for split in (None, 0):
        x = dk.zeros((300, 500), split=split)
        x.sum().item(), x[1:].numpy(), x * 2
        pointer = x.data_ptr()
        write(x)
        assert x.data_ptr() == pointer
        assert x.any()


def test_shards_and_arrays_that_the_caller_holds_stay_as_they_were():
    a = A.copy()
    x, wrapped = dk.split_data(a), dk.transpose(a)
    held = x.local_shards
    before = [host(shard).copy() for shard in held]
    x += 1
    a[:] = 0
    for shard, expected in zip(held, before):
        np.testing.assert_array_equal(host(shard), expected)
    assert_same(wrapped, A.T)


def test_an_array_that_only_the_call_stack_holds_stays_as_it_was():
    # From Python 3.14 on, an argument may borrow its caller's reference without being counted.
    def write(x, held):
        x += 1
        return [host(block).max(initial=0) for block in held]

    x = dk.zeros(8)
    block = x._data.blocks[0]
    assert write(x, (block,)) == [0]
    assert write(x, x.local_shards) == [1]
    assert (lambda data: write(x, data.blocks))(x._data) == [2]
    assert_same(x, np.full(8, 3.0))


def test_values_saved_for_backward_survive_writes():
    for factor in (A.copy(), dk.split_data(A)):
        w = dk.split_data(A).requires_grad_()
        loss = (w * factor).sum()
        factor *= 0
        loss.backward()
        assert_same(w.grad, A)


def test_hidden_gathers_are_refused():
    x = dk.split_data(A)
    for call in (np.asarray, dk.concat, dk.stack):
        with pytest.raises(TypeError, match=r"numpy\(\).*gather.*local_shards"):
            call(x)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(x)
    np.testing.assert_array_equal(np.asarray(dk.gather(x)), A)
    assert [row.tolist() for row in x.T] == A.T.tolist()


def test_one_rank_alone_may_look(mesh):
    x = dk.split_data(A, 3).requires_grad_()
    loss = x.sum()
    loss.backward()
    if mesh.rank == 0:
        assert "counts=(2, 1, 1)" in repr(x.grad)
        assert (f"{loss / 2:.1f}", loss.item(), float(loss), len(x)) == ("33.0", 66, 66, 4)
        assert repr(loss) == "Tensor(66., dtype=float64, requires_grad=True)"
        assert x.grad.local_shards
    assert x.mean().item() == 5.5


def test_conversions():
    for x in layouts(np.array([[3]])):
        assert (x.item(), int(x), bool(x), x.tolist(), [0, 1, 2, 3][x[0, 0]]) == (
            3,
            3,
            True,
            [[3]],
            3,
        )
    for call in (bool, float, dk.Tensor.item):
        with pytest.raises(ValueError, match="shape"):
            call(dk.split_data(A))


def test_meshes_do_not_mix():
    x = dk.split_data(A)
    dk.init()
    assert (x + 1).mesh is x.mesh is not dk.get_mesh()
    for call in (dk.add, dk.matmul, lambda *both: dk.concat(both), dk.Tensor.__iadd__):
        with pytest.raises(ValueError, match="two meshes"):
            call(x, dk.split_data(A))
