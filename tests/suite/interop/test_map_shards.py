import contextlib

import numpy as np
import pytest
from scipy import ndimage

import distkit as dk
from support.arrays import assert_close, assert_gradients, assert_same, host, layouts


@pytest.mark.parametrize("radius", [1, 4])
def test_a_scipy_filter_with_a_halo_wider_than_a_shard(radius):
    a = np.random.default_rng(0).normal(size=(9, 5))
    for x in layouts(a):
        result = dk.map_shards(
            lambda s: ndimage.median_filter(host(s), 2 * radius + 1), x, halo=radius
        )
        assert (result.split, result.counts) == (x.split, x.counts)
        assert_same(result, ndimage.median_filter(a, 2 * radius + 1))


@pytest.mark.parametrize("rows", [0, 1])
def test_ranks_without_rows_learn_the_form(rows):
    a = np.ones((rows, 3))
    lengths = []

    def fn(shard):
        lengths.append(len(shard))
        return shard.sum(1).astype("i2")

    assert_same(dk.map_shards(fn, dk.split_data(a, 4)), a.sum(1).astype("i2"))
    assert lengths in ([], [rows])


def test_arguments_are_aligned_or_whole():
    a = np.arange(12.0).reshape(4, 3)
    x, y = dk.split_data(a, counts=[3, 0, 1]), dk.split_data(a, 2, 1)
    result = dk.map_shards(
        lambda p, q, r, w, k: (p + q) @ w + r * k, x, y, x[::-1, 0], np.ones(3), 2
    )
    assert_close(result, 2 * a.sum(1) + 2 * a[::-1, 0])


def stencil(u, k):
    out = u * u * k[0]
    out[1:] += k[1] * u[:-1]
    out[:-2] += u[2:]
    return out


def stencil_vjp(g, u, k):
    du, dk_ = 2 * g * u * k[0], k * 0
    du[:-1] += k[1] * g[1:]
    du[2:] += g[:-2]
    dk_[0], dk_[1] = (g * u * u).sum(), (g[1:] * u[:-1]).sum()
    return du, dk_


def test_halo_gradients_go_home_and_replicated_ones_are_summed():
    rng = np.random.default_rng(0)

    def ours(u, k):
        return dk.map_shards(stencil, u, dk.gather(k), halo=2, vjp=stencil_vjp)

    for _ in range(6):
        assert_gradients(ours, stencil, [rng.normal(size=7), rng.normal(size=2)], rng)


@pytest.mark.parametrize("radius", [1, 7])
def test_a_periodic_halo_goes_round_even_more_than_once(radius):
    a, size = np.random.default_rng(0).normal(size=(5, 3)), 2 * radius + 1
    for x in list(layouts(a))[1:]:

        def smooth(shard, axis=x.split):
            return ndimage.uniform_filter1d(host(shard), size, axis, mode="constant")

        result = dk.map_shards(smooth, x, halo=radius, periodic=True)
        assert result.counts == x.counts
        assert_close(result, ndimage.uniform_filter1d(a, size, x.split, mode="wrap"))
    with pytest.raises(ValueError, match="no argument is split"):
        dk.map_shards(abs, a, halo=1, periodic=True)


def test_gradients_of_a_periodic_halo_go_round():
    def ours(u, k):
        u = dk.split_data(u) if u.split is None else u
        return dk.map_shards(stencil, u, dk.gather(k), halo=2, vjp=stencil_vjp, periodic=True)

    def reference(u, k):
        return u * u * k[0] + k[1] * np.roll(u, 1) + np.roll(u, -2)

    rng = np.random.default_rng(0)
    for length in (1, 3, 7):
        assert_gradients(ours, reference, [rng.normal(size=length), rng.normal(size=2)], rng)


def test_split_names_the_axis_when_lengths_coincide():
    a = np.arange(8.0).reshape(4, 2)
    x = dk.split_data(a, counts=[2, 0, 2]).requires_grad_()
    result = dk.map_shards(lambda s: s.T, x, split=-1, vjp=lambda g, s: g.T)
    assert (result.split, result.counts) == (1, (2, 0, 2))
    assert_same(result, a.T)
    result.backward(a.T)
    assert_same(x.grad, a)
    assert_same(dk.map_shards(lambda s: s.sum(0), x.T.detach(), split=0, halo=1), a.sum(1))
    with pytest.raises(ValueError, match="split="):
        dk.map_shards(lambda s: s[None], x)


def test_a_buffer_that_the_function_keeps_is_copied():
    kept = []
    x = dk.map_shards(lambda s: kept.append(s + 1) or kept[-1], dk.zeros(4, split=0))
    for buffer in kept:
        with contextlib.nullcontext() if isinstance(buffer, np.ndarray) else buffer.device:
            buffer *= 0
    assert x.tolist() == [1] * 4


def test_misuse_raises_on_every_rank():
    x = dk.split_data(np.arange(3.0), counts=[1, 2])
    with pytest.raises(ValueError, match="keep the length"):
        dk.map_shards(lambda s: s[:1], x)
    with pytest.raises(ValueError, match="one dtype"):
        dk.map_shards(lambda s: s.astype("f4" if len(s) == 1 else "f8"), x)
    with pytest.raises(RuntimeError, match="vjp"):
        dk.map_shards(lambda s: s, x.requires_grad_()).sum().backward()
    with pytest.raises(RuntimeError, match="cannot call distkit"):
        dk.map_shards(dk.sum, dk.arange(30, split=0))


def test_threads_inherit_errstate(mesh):
    seen, x = [], dk.arange(30, split=0)
    with np.errstate(divide="raise"):
        dk.map_shards(lambda s: seen.append(np.geterr()["divide"]) or s, x, per_shard=True)
    assert seen == ["raise"] * len(mesh.devices)
