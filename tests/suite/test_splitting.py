import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, host, layouts

BATCH = np.arange(128 * 33 * 64, dtype=np.float32).reshape(128, 33, 64)
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize(("parts", "axis", "even"), [(8, 0, 1), (3, 1, 1), (4, 1, 0), (15, 1, 0)])
def test_shards_are_array_splits(parts, axis, even):
    x = dk.split_data(BATCH, parts, axis)
    pieces = np.array_split(BATCH, parts, axis)
    assert (x.split, x.counts) == (axis, tuple(piece.shape[axis] for piece in pieces))
    for index, shard in zip(x.shard_indices, x.local_shards):
        np.testing.assert_array_equal(host(shard), pieces[index])
    assert_same(dk.gather(x), BATCH)
    if even:
        assert dk.split_data(BATCH, parts, axis, even_split=True).counts == x.counts
    else:
        with pytest.raises(ValueError, match="evenly"):
            dk.split_data(BATCH, parts, axis, even_split=True)


def test_known_lengths():
    assert dk.split_data(np.zeros(31), 8).counts == (4, 4, 4, 4, 4, 4, 4, 3)
    assert dk.split_data(np.zeros((2, 3)), 4).counts == (1, 1, 0, 0)


def test_shards_are_dealt_in_contiguous_runs(mesh):
    for count in (1, 2, 8):
        by_device = np.array_split(np.arange(count), mesh.num_devices)
        own = np.array_split(np.arange(mesh.num_devices), mesh.num_ranks)[mesh.rank]
        expected = [int(shard) for device in own for shard in by_device[device]]
        x = dk.split_data(np.arange(count), count)
        assert x.shard_indices == expected == host(x.local()).tolist()
        assert (x.data_ptr() == 0) == (not expected)


def test_every_op_works_with_two_rows_on_four_shards():
    a = np.arange(6.0).reshape(2, 3)
    x = dk.split_data(a, 4).requires_grad_()
    assert_same(x[::-1], a[::-1])
    assert_same(dk.unfold(x, 0, 2), a[None])
    assert_same(dk.concat([x, a, x]), np.concatenate([a, a, a]))
    assert_same(x.T @ x, a.T @ a)
    assert_same(dk.normal(x, 0.0), a)
    (x * x).mean().backward()
    np.testing.assert_allclose(x.grad.numpy(), a / 3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_travels(dtype, mesh):
    a = (np.arange(35).reshape(7, 5) % 3).astype(dtype)
    x = dk.split_data(a if mesh.rank == 0 else None, 4, root=0)
    assert_same(dk.split_data(x, 3, 1)[::-1], a[::-1])
    assert_same(x.sum(0), a.sum(0))


@pytest.mark.parametrize(
    "form", [np.asfortranarray, lambda a: a[::-1, ::2], lambda a: a.astype(">f8")]
)
def test_any_strides_and_byte_order(form, mesh):
    a = form(np.arange(42.0).reshape(7, 6))
    root = mesh.num_ranks - 1
    for axis in (0, 1):
        assert_same(dk.split_data(a, 3, axis, copy=False), a.astype(float))
        scattered = dk.split_data(a if mesh.rank == root else None, 3, axis, root=root)
        assert_same(scattered, a.astype(float))


def test_the_callers_array_is_copied_or_borrowed_but_never_written(mesh):
    a = np.arange(8.0)
    copied, borrowed = dk.split_data(a), dk.split_data(a, copy=False)
    scattered = dk.split_data(a, root=0)
    if mesh.devices[0].kind == "cpu":
        assert all(np.shares_memory(shard, a) for shard in borrowed.local_shards)
    borrowed += 1
    assert a.tolist() == list(range(8))
    a[:] = 0
    assert copied.tolist() == scattered.tolist() == list(range(8))


def test_a_memory_map_loads(shared_tmp, mesh):
    a = np.arange(600, dtype=">i4").reshape(100, 6)
    if mesh.rank == 0:
        a.tofile(shared_tmp / "raw")
    mesh.barrier()
    assert_same(
        dk.split_data(np.memmap(shared_tmp / "raw", a.dtype, "r", shape=a.shape)), a.astype("i4")
    )


def test_numpy_is_an_independent_copy_on_the_root(mesh):
    for x in layouts(np.arange(6).reshape(3, 2)):
        x.numpy()[:] = -1
        root = mesh.num_ranks - 1
        result = x.numpy(root=root)
        assert result.tolist() == [[0, 1], [2, 3], [4, 5]] if mesh.rank == root else result is None


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"num_slice": 0}, ValueError, "num_slice must be between"),
        ({"num_slice": 10**9}, ValueError, "65536"),
        ({"num_slice": 1.5}, TypeError, "integer"),
        ({"batch_axis": 2}, np.exceptions.AxisError, "axis 2"),
        ({"counts": [1, 1]}, ValueError, "add up to 3"),
        ({"counts": [4, -1]}, ValueError, "negative"),
        ({"counts": [1, 2], "num_slice": 3}, ValueError, "2 counts"),
        ({"root": 99}, ValueError, "root=99"),
        ({"root": 0, "batch_axis": 5}, np.exceptions.AxisError, "axis 5"),
    ],
)
def test_bad_arguments_raise_on_every_rank(options, error, words):
    with pytest.raises(error, match=words):
        dk.split_data(np.zeros((3, 2)), **options)


def test_bad_data_on_the_root_raises_on_every_rank(mesh):
    with pytest.raises(TypeError, match="not supported"):
        dk.split_data(np.array(["a"]) if mesh.rank == 0 else None, root=0)
    with pytest.raises(TypeError, match="None on rank 0"):
        dk.split_data(None, root=0)


def test_from_shards_takes_any_lengths(mesh):
    per_rank = 2 * len(mesh.devices)
    pieces = [np.full((2, i % 3), i) for i in range(per_rank * mesh.num_ranks)]
    x = dk.from_shards(pieces[mesh.rank * per_rank :][:per_rank], axis=1)
    assert x.counts == tuple(piece.shape[1] for piece in pieces)
    assert_same(x, np.concatenate(pieces, 1))


def test_from_shards_refuses_what_is_no_tensor(mesh):
    mine = [np.zeros(2)] * (2 * len(mesh.devices))
    last = mesh.rank == mesh.num_ranks - 1
    with pytest.raises(ValueError, match="one dtype"):
        dk.from_shards([*mine[1:], np.zeros(2, "f4" if last else "f8")])
    with pytest.raises(ValueError, match="one shape"):
        dk.from_shards([*mine[1:], np.zeros((2, 2) if last else 2)])
    if mesh.num_ranks > 1:
        with pytest.raises(ValueError, match="dealt"):
            dk.from_shards(mine if last else [])


def test_split_and_load(mesh):
    pieces = dk.split_and_load(BATCH, [mesh.devices[0]] * 4, batch_axis=1)
    for piece, expected in zip(pieces, np.array_split(BATCH, 4, 1), strict=True):
        np.testing.assert_array_equal(host(piece), expected)
    with pytest.raises(ValueError, match="evenly"):
        dk.split_and_load(BATCH, ["cpu"] * 4, 1, even_split=True)


def test_concat_and_stack_take_any_mix():
    a, b = np.arange(6).reshape(3, 2), np.ones((3, 2), "f4")
    for x in layouts(a):
        for y in [*layouts(b), b.tolist()]:
            plain = b if isinstance(y, dk.Tensor) else y
            assert_same(dk.concatenate([x, y]), np.concatenate([a, plain]))
            assert_same(dk.stack([y, x], -1), np.stack([plain, a], -1))


def test_layout_rules():
    x = dk.split_data(np.zeros((10, 4)), counts=[7, 0, 3])
    assert x[2:9:2].counts == (3, 0, 1)
    assert dk.roll(x, 3, 0).counts == dk.roll(x, 3).counts == (x + x[::-1]).counts == (7, 0, 3)
    assert x.reshape(-1).counts == (28, 0, 12)
    assert x.reshape(10, 2, 2).counts == dk.concat([x, x], 1).counts == (7, 0, 3)
    assert x[::-1].counts == x[np.arange(10)].counts == x[np.ones(10, bool)].counts == (4, 3, 3)
    assert dk.concat([x, x]).counts == dk.pad(x, ((5, 5), (0, 0))).counts == (7, 7, 6)
    assert x[3].split is x.sum(0).split is (x.T @ x).split is None
    assert (x.sum(1).split, x.T.split, (x @ x.T).split, x[None].split) == (0, 1, 0, 1)
