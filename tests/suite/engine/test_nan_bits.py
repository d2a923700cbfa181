"""Where shards' NaNs meet, the result has the bits of `np.nan`, however a mesh cuts the work."""

import numpy as np
import pytest

import distkit as dk


def assert_plain_nans(found):
    parts = np.ascontiguousarray(found).view(found.real.dtype)
    assert parts.tobytes() == np.full_like(parts, np.nan).tobytes()


@pytest.fixture(autouse=True)
def on_the_host(mesh):
    if mesh.devices[0].kind != "cpu":
        pytest.skip("a GPU has one loop for all elements, and keeps its own NaNs")


@pytest.mark.parametrize("length", [37, 140_001])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_reductions_over_shards(name, dtype, length):
    for signs in ([1, -1], [-1, 1], [-1, -1, 1]):
        rows = np.copysign(np.nan, signs)[:, None].repeat(length, 1).astype(dtype)
        if dtype == "c8":
            rows.imag = rows.real
        with np.errstate(invalid="ignore"):
            for shards in (1, len(rows)):
                assert_plain_nans(getattr(dk.split_data(rows, shards), name)(0).numpy())


def test_gradients_that_meet_in_a_halo():
    x = dk.split_data(np.zeros((4, 37)), 2).requires_grad_()
    grad = np.copysign(np.nan, [1, -1, -1])[:, None, None] * np.ones((3, 2, 37))
    x.unfold(0, 2).backward(np.copysign(grad, -1))
    assert_plain_nans(x.grad.numpy()[2])


@pytest.mark.parametrize("name", ["max", "min"])
def test_the_sign_of_a_tied_zero_does_not_follow_the_cut(name):
    for length in (37, 140_001):
        rows = np.array([[0.0], [-0.0]]).repeat(length, 1)
        signs = np.signbit(getattr(dk.split_data(rows, 2), name)(0).numpy())
        assert signs.all() or not signs.any()
