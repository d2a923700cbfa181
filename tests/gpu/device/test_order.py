"""Floats that CuPy puts in the wrong order: NaNs with the sign bit, and float32 subnormals."""

import cupy
import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same

SIGNED_NANS = [3, -np.nan, 1, np.nan, 4, -np.nan, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nans_of_either_sign_come_last(dtype):
    a = np.array(SIGNED_NANS, dtype)
    assert np.isnan(a[cupy.argsort(cupy.asarray(a)).get()[0]]), "CuPy no longer needs the keys"
    for x in dk.tensor(a), dk.split_data(a, counts=[3, 0, 4]):
        assert_same(dk.sort(x), np.sort(a))
        assert_same(dk.sort(x, descending=True), -np.sort(-a))
        assert_same(dk.argsort(x), np.argsort(a, stable=True))
        assert_same(dk.unique(x), np.unique(a))
        assert dk.nanmedian(x).item() == 2.5


def test_subnormals_keep_their_order():
    a = np.array([2e-40, 0, -1, 1e-40, -3e-40, 0, 1], "float32")
    for x in dk.tensor(a), dk.split_data(a, counts=[3, 0, 4]):
        assert_same(dk.sort(x), np.sort(a))
        assert_same(dk.searchsorted(dk.sort(x), x, "right"), np.sort(a).searchsorted(a, "right"))
        for ours, theirs in zip(dk.unique_inverse(x), np.unique(a, return_inverse=True)):
            assert_same(ours, theirs)


def test_a_quantile_that_is_zero():
    x = dk.split_data(np.array([1, 0, -1, 0, 0], "float32"), counts=[2, 3])
    assert dk.quantile(x, 0.5, method="lower").numpy().tobytes() == bytes(4)
