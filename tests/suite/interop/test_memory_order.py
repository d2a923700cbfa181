"""`out=`, `order=`, `flat`, `base`, `flags` and assigned shapes, against NumPy."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close

A = np.arange(24.0).reshape(4, 3, 2) % 7


def split(array):
    return dk.split_data(array, counts=[1, 0, len(array) - 1])


ORDERED = {
    "zeros": lambda xp, x: xp.zeros((2, 3), int, "F"),
    "like": lambda xp, x: xp.ones_like(x.T, order="C"),
    "like any": lambda xp, x: xp.full_like(x.T, 2, order="A"),
    "copy": lambda xp, x: x.copy("F"),
    "copy kept": lambda xp, x: x.transpose(1, 0, 2).copy("K"),
    "copy by dispatch": lambda xp, x: np.copy(x.T, order="C"),
    "astype": lambda xp, x: x.astype(int, order="F"),
    "asarray": lambda xp, x: xp.asarray(x, order="F"),
    "asarray as it is": lambda xp, x: xp.asarray(x.T, order="F"),
    "array": lambda xp, x: xp.array(np.asfortranarray(A)),
    "asfortranarray": lambda xp, x: xp.asfortranarray(x),
    "require": lambda xp, x: xp.require(x[::2], requirements="CW"),
    "ravel kept": lambda xp, x: x.transpose(1, 2, 0).ravel("K"),
    "flatten any": lambda xp, x: x.T.flatten("A"),
    "reshape any": lambda xp, x: x.T.reshape((6, 4), order="A"),
    "einsum": lambda xp, x: xp.einsum("ijk->kij", x),
    "einsum diagonal": lambda xp, x: xp.einsum("iik->ki", x[1:]),
    "real_if_close": lambda xp, x: xp.real_if_close(x),
    "pad": lambda xp, x: xp.pad(x.T, 1),
    "sum": lambda xp, x: x.T.sum(1),
    "std": lambda xp, x: xp.std(x.transpose(2, 0, 1), axis=1, keepdims=True),
    "concat": lambda xp, x: xp.concatenate([x.T, x.T], 1),
    "stack": lambda xp, x: xp.stack([x.T, x.T]),
}


@pytest.mark.parametrize("name", ORDERED)
def test_results_lie_as_in_numpy(name):
    array, x = A.copy(), split(A)
    expected, result = ORDERED[name](np, array), ORDERED[name](dk, x)
    assert_close(result, expected)
    assert [result.flags[key] for key in "CFW"] == [expected.flags[key] for key in "CFW"]
    assert_close(result.ravel("K"), expected.ravel("K"))
    result[...], expected[...] = -1, -1
    assert_close(x, array)


INTO = {
    "sum": lambda xp, x, out: xp.sum(x, 1, None, out),
    "method": lambda xp, x, out: x.max(axis=1, out=out),
    "cast": lambda xp, x, out: xp.median(x, 1, out=out),
    "dot": lambda xp, x, out: xp.dot(x[:, 0], x[:2, 1], out),
    "concat": lambda xp, x, out: np.concatenate([x[1:, 0], x[:1, 1]], out=out),
}


@pytest.mark.parametrize("name", INTO)
def test_out_may_be_a_view(name):
    array, whole = np.zeros((4, 4)), dk.zeros((4, 4), split=1)
    INTO[name](np, A, array[:, 1:3] if name != "dot" else (part := np.zeros((4, 2))))
    array[:, 1:3] += part if name == "dot" else 0
    out = whole[:, 1:3]
    assert INTO[name](dk, split(A), out) is out
    assert_close(whole, array)


def test_out_passes_gradients_and_refuses_misfits():
    x, out = split(A).requires_grad_(), dk.zeros((3, 2))
    dk.mean(x, 0, out=out).sum().backward()
    assert_close(x.grad, np.full(A.shape, 0.25))
    with pytest.raises(ValueError, match="but out has"):
        dk.sum(x, 1, out=out)
    with pytest.raises(TypeError, match="cannot cast"):
        dk.round(x, out=dk.zeros(A.shape, int))
    with pytest.raises(ValueError, match="order must be"):
        dk.zeros(3, order="K")
    with pytest.raises(ValueError, match="takes a copy"):
        dk.asarray(x, order="F", copy=False)


def test_flat():
    def program(x):
        y = x.T
        y.flat[::5] += 10
        y.flat[-2] = 8
        y.flat[[3, 1]] = 4, 5
        x[1].flat = 1, 2, 3, 4
        x.flat[x.flat == 0] = -1
        return x, y.flat[3:9], np.dot(x.flat, y.flat), sum(x[2].flat), x.flat[7] + y.item(5)

    for ours, theirs in zip(program(split(A)), program(A.copy())):
        assert_close(ours, theirs)


def test_base_and_overlap():
    x = split(A)
    assert x.base is None and x[1:].T.base is x and x.flags.owndata and not x.T.flags.owndata
    part = split(A)[2:]
    part.base[3] = 9
    assert_close(part[1], np.full((3, 2), 9.0))
    for pair in (lambda a: (a[::2], a[1::2]), lambda a: (a[:2], a[2:]), lambda a: (a[1:], a.T[1])):
        assert np.shares_memory(*pair(x)) == np.shares_memory(*pair(A))
        assert np.may_share_memory(*pair(x)) == np.may_share_memory(*pair(A))
    assert not np.shares_memory(x, x.copy())
    assert x.T[::-1].strides == A.T[::-1].strides


def test_a_tensor_can_be_locked():
    x = split(A)
    earlier = x[1:]
    x.flags.writeable = False
    for target in (x, x.T):
        with pytest.raises(ValueError, match="read-only"):
            target += 1
    earlier[...] = 0
    x.setflags(write=True)
    x += 1
    assert_close(x, A * (np.arange(4) == 0)[:, None, None] + 1)


def test_assigning_a_shape_keeps_views():
    def program(x, y):
        row = x[1:]
        x.shape, y.shape = (2, -1), -1
        x[1] = 0
        row.shape = 9, 2
        row[0] = 5
        with pytest.raises(AttributeError):
            x.T.shape = (24,)
        return x, row, y

    for ours, theirs in zip(program(split(A), split(A)), program(A.copy(), A.copy())):
        assert_close(ours, theirs)


def test_functions_that_numpy_does_not_hand_over():
    for split_axis in (None, 1):
        assert_close(dk.indices((2, 5), split=split_axis), np.indices((2, 5)))
        for name, args in {"tril": (4, -1, 3), "triu": (3, 1), "mask": (3, np.triu)}.items():
            ours = getattr(dk, f"{name}_indices")(*args, split=split_axis)
            assert_close(dk.stack(ours), np.stack(getattr(np, f"{name}_indices")(*args)))
    assert_close(dk.trim_zeros(split(np.pad(A[0], 1)), axis=0), np.pad(A[0], ((0, 0), (1, 1))))
    far = np.array([19.9, 20.1, -45, 700])
    np.testing.assert_allclose(dk.i0(split(far)).numpy(), np.i0(far), 1e-14)
    with pytest.raises(ValueError, match="infs or NaNs"):
        dk.asarray_chkfinite(split(np.array([1, np.inf])))


def test_a_plain_array_with_a_split_index_names_take():
    with pytest.raises(TypeError, match=r"dk\.take"):
        A[split(np.array([0, 2, 1]))]
