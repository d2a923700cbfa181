"""The Array API's namespace, devices and DLPack, and what a tensor tells about itself."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, host, layouts

A = np.arange(12.0).reshape(4, 3)


def test_the_namespace_is_distkit():
    x = dk.ones(2, split=0)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is dk
    with pytest.raises(ValueError, match=dk.__array_api_version__):
        x.__array_namespace__(api_version="2020.10")
    info = dk.__array_namespace_info__()
    assert info.default_device() is x.device is x.mesh
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.default_dtypes()["integral"] == dk.arange(1).dtype


def test_a_star_import_leaves_bool_alone():
    names = {}
    exec("from distkit import *", names)
    assert "bool" not in names
    assert (names["float32"], names["pi"], dk.bool) == (np.float32, np.pi, np.bool_)


def test_attributes():
    for x in layouts(A.astype(np.float32)):
        assert (x.itemsize, x.nbytes, dk.finfo(x).bits) == (4, 48, 32)
        assert_same(x.mT, A.T.astype(np.float32))


def test_a_tensor_tells_where_its_shards_lie():
    for x in (*layouts(A), dk.split_data(A, 1), dk.tensor(2.0)):
        whole = x.numpy()
        for place, shard in zip(x.shard_slices, x.local_shards, strict=True):
            np.testing.assert_array_equal(whole[place], host(shard))
        np.testing.assert_array_equal(whole[x.local_slice], host(x.local()))


def test_asarray_copies_only_if_it_must():
    x = dk.split_data(A)
    assert dk.asarray(x) is dk.asarray(x, float, copy=False, split=0, device=x.device) is x
    assert dk.asarray(x, split=1).split == dk.array(A, split=1).split == 1
    for copied in (dk.asarray(x, copy=True), dk.array(x)):
        copied.fill(0)
        assert_same(copied, 0 * A)
        assert_same(x, A)
    for data, dtype in ((x, int), (A, None)):
        with pytest.raises(ValueError, match="copy=False"):
            dk.asarray(data, dtype, copy=False)


def test_another_mesh_is_another_device(mesh):
    other = dk.init(set_default=False)
    assert (
        dk.zeros(2, device=other).device is dk.ones_like(dk.ones(2), device=other).device is other
    )
    for x in layouts(A):
        assert x.to_device(mesh) is x
        moved = x.requires_grad_().to_device(other)
        assert (moved.device, moved.counts) == (other, x.counts)
        (moved * moved).sum().backward()
        assert x.grad.device is mesh
        assert_same(x.grad, 2 * A)
    with pytest.raises(ValueError, match="not a mesh"):
        dk.zeros(2, device="tpu")


def test_dlpack_never_shares_memory():
    source = A.copy()
    x = dk.from_dlpack(source)
    source[...] = 0
    assert not np.shares_memory(np.from_dlpack(x), host(x.local()))
    assert_same(x, A)
    assert_same(dk.from_dlpack(x.local().copy()), A)
    with pytest.raises(BufferError, match=r"x\.numpy\(\)"):
        np.from_dlpack(dk.split_data(A))


def test_unstacking_the_split_axis_gathers_nothing():
    assert [row.split for row in dk.unstack(dk.split_data(A))] == [0] * 4
    with pytest.raises(TypeError, match="all shards together"):
        dk.unstack(dk.arange(3, split=0))


def test_assembled_results_stay_split_and_balanced():
    x = dk.split_data(np.arange(12), 3)
    counts = np.r_[60, np.zeros(11, int)]
    results = x.repeat(counts), x.tile(5), dk.delete(x, [0, 1, 2]), dk.insert(x, 0, [1, 2, 3])
    assert [result.counts for result in results] == [(20,) * 3, (20,) * 3, (3,) * 3, (5,) * 3]
