import numpy as np
import pytest
from ml_dtypes import bfloat16

import distkit as dk
from support.arrays import assert_same, layouts

GRID = (np.arange(35).reshape(7, 5) / 4 - 3).astype(bfloat16)


def test_split_and_moved(mesh):
    for x in layouts(GRID):
        assert_same(dk.split_data(x, batch_axis=1), GRID)
        assert_same(dk.concat([x[::-2], x[[3, 3, 0]]]), GRID[[6, 4, 2, 0, 3, 3, 0]])
        assert_same(x.reshape(5, 7).T, GRID.reshape(5, 7).T)
    assert_same(dk.split_data(None if mesh.rank else GRID, root=0), GRID)
    assert_same(dk.from_shards(dk.split_data(GRID).local_shards), GRID)
    assert_same(dk.ones(3, "bfloat16", split=0), np.ones(3, bfloat16))


def test_summed_in_float32():
    x = dk.ones((3000, 2), bfloat16, split=0)  # in its own precision a sum stops at 256
    assert_same(x.sum(0), np.full(2, 3000, bfloat16))
    assert_same(x.mean(), np.array(1, bfloat16))
    for x in layouts(GRID):
        assert_same(x.sum(1), GRID.astype("f4").sum(1).astype(bfloat16))
        assert_same(x.max(0), GRID.max(0))


def test_gradients_flow_through_it():
    w = dk.ones(5, "float32", requires_grad=True)
    (dk.split_data(GRID) * w.astype(bfloat16)).sum().backward()
    assert_same(w.grad, GRID.astype("f4").sum(0))


@pytest.mark.parametrize("size", [3, 70_000])
def test_reduced_across_ranks(mesh, size):
    def own(rank):
        return np.full(size, 1 if rank else 256, bfloat16)

    everyone = np.array([own(rank) for rank in range(mesh.num_ranks)], np.float32)
    for op in "sum", "mean", "min":
        dk.all_reduce(found := own(mesh.rank), op)
        assert found.tobytes() == getattr(everyone, op)(0).astype(bfloat16).tobytes()
    dk.broadcast(found := own(mesh.rank))
    assert (found == 256).all()


def test_stored_in_npy(shared_tmp):
    for append in False, True:
        dk.save(shared_tmp / "x.npy", dk.split_data(GRID), append=append)
    assert_same(dk.load(shared_tmp / "x.npy"), np.concatenate([GRID, GRID]))
    with pytest.raises(ValueError, match="no bfloat16"):
        dk.save(shared_tmp / "x.h5", GRID)


def test_pytorchs(mesh):
    torch = pytest.importorskip("torch")
    values = torch.tensor(GRID.astype("f4")).bfloat16()
    assert_same(dk.split_data(values), GRID)
    assert_same(next(dk.batches(values, batch_size=3))[0], GRID[:3])
    dk.all_reduce([total := values.clone().T])
    assert torch.equal(total, values.T * mesh.num_ranks)


def test_ordered_as_float32():
    values = np.array([3, -1, 2, -5, 0.5, -2, 4, 1, -3], bfloat16)
    gappy = np.insert(values, [2, 7], [np.nan, -np.nan])
    for x, y in zip(layouts(values), layouts(gappy)):
        assert_same(dk.topk(x, 2).values, np.array([4, 3], bfloat16))
        assert_same(dk.argsort(y), np.argsort(gappy.astype("f4"), stable=True))
        for found in dk.median(x), dk.nanmedian(y), dk.nanquantile(y, 0.5), -dk.nansum(y):
            assert_same(found, np.array(0.5, bfloat16))
