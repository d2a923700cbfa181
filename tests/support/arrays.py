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
