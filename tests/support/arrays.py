"""Layouts to test on, and comparisons with NumPy."""

import numpy as np

import distkit as dk


def random_counts(rng, length, shards=None):
    """Shard lengths that are often uneven or zero."""
    cuts = np.sort(rng.integers(0, length + 1, (shards or rng.integers(1, 7)) - 1))
    return np.diff([0, *cuts, length]).tolist()


def random_split(rng, array):
    """`array` as a tensor in a random layout, sometimes replicated."""
    axis = int(rng.integers(-1, array.ndim)) if array.ndim else -1
    if axis < 0:
        return dk.tensor(array)
    return dk.split_data(array, batch_axis=axis, counts=random_counts(rng, array.shape[axis]))


def layouts(array):
    """`array` replicated, and split along each axis evenly and with empty and uneven shards."""
    yield dk.tensor(array)
    for axis, length in enumerate(array.shape):
        yield dk.split_data(array, batch_axis=axis)
        first = min(length, 1)
        yield dk.split_data(array, batch_axis=axis, counts=[0, first, 0, length - first, 0])


def assert_shards_fit(x):
    """The local arrays are what the metadata says, on this rank."""
    assert len(x.local_shards) == len(x.shard_indices)
    for index, shard in zip(x.shard_indices, x.local_shards):
        shape = list(x.shape)
        if x.split is not None:
            assert sum(x.counts) == shape[x.split]
            shape[x.split] = x.counts[index]
        assert (shard.shape, shard.dtype) == (tuple(shape), x.dtype)


def assert_same(x, expected):
    """Exactly equal in shape, dtype and value."""
    assert_shards_fit(x)
    np.testing.assert_array_equal(x.numpy(), expected, strict=True)


def assert_close(x, expected, scale=1.0):
    """Equal in shape and dtype, and in value up to the dtype's rounding at magnitude `scale`."""
    expected = np.asarray(expected)
    if expected.dtype.kind not in "fc":
        return assert_same(x, expected)
    assert_shards_fit(x)
    tolerance = {2: 4e-3, 4: 2e-5, 8: 1e-11}[expected.real.itemsize]
    np.testing.assert_allclose(x.numpy(), expected, tolerance, tolerance * scale, strict=True)


def host(shard):
    """A local shard, from any device, as a NumPy array."""
    return shard if isinstance(shard, np.ndarray) else shard.get()


def finite_differences(fn, array, step=1e-6):
    """The gradient of the real function `fn`; for complex input, in PyTorch's convention."""
    grad = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        for unit in (1, 1j) if array.dtype.kind == "c" else (1,):
            nudge = np.zeros_like(array)
            nudge[index] = unit * step
            grad[index] += unit * (fn(array + nudge) - fn(array - nudge)) / (2 * step)
    return grad


def assert_gradients(op, reference, arrays, rng):
    """`op` on random layouts has the values and the finite differences of `reference`."""
    tensors = [random_split(rng, a).requires_grad_(a.dtype.kind in "fc") for a in arrays]
    result, expected = op(*tensors), reference(*arrays)
    assert_close(result, expected, 10)
    probe = rng.normal(size=result.shape)
    probe = probe + 1j * rng.normal(size=result.shape) if result.dtype.kind == "c" else probe
    result.backward(probe)
    for i, x in enumerate(tensors):
        if x.requires_grad:

            def loss(a, i=i):
                return np.vdot(probe, reference(*arrays[:i], a, *arrays[i + 1 :])).real

            assert_shards_fit(x.grad)
            wanted = finite_differences(loss, arrays[i])
            np.testing.assert_allclose(x.grad.numpy(), wanted, 1e-5, 1e-6, strict=True)
