"""Writes in place, and running out of GPU memory."""

import contextlib

import cupy
import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same

VIEWS = [
    lambda a: a,
    lambda a: a[1:],
    lambda a: cupy.lib.stride_tricks.as_strided(a, a.shape, a.strides),
    lambda a: cupy.lib.stride_tricks.as_strided(a[1:], (2,), a.strides),
    cupy.from_dlpack,
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_leaves_the_callers_views_alone(view):
    x = dk.zeros(4)
    held = view(x.local())
    x += 1
    assert not held.any()
    assert_same(x, np.ones(4))


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_leaves_a_borrowed_array_alone(view):
    own = cupy.zeros(4)
    x = dk.split_data(view(own), 1, copy=False)
    x += 1
    assert x.min().item() == 1
    assert not own.any()


@contextlib.contextmanager
def little_memory(applies=True):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=(pool.total_bytes() + 2**16) * applies)
    try:
        yield
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("op", [dk.exp, dk.gather, dk.flip])
def test_one_rank_runs_out_of_memory(mesh, op):
    x = dk.ones((2**16, 8), split=0)
    x = x if op is dk.exp else dk.split_data(x, 2 * mesh.num_devices)
    is_last = mesh.rank == mesh.num_ranks - 1
    error = MemoryError if is_last else dk.RankError
    with pytest.raises(error, match="Out of memory"), little_memory(is_last):
        op(x).sum()
    # The fixture's barrier needs a usable mesh.
    mesh.transport = dk.init().transport
    assert dk.ones(5, split=0).sum().item() == 5
