"""A step's check takes no longer for a large argument."""

import numpy as np
import pytest

import distkit as dk
from distkit.core.mesh import dry_mesh
from distkit.launch.steps.parsing import parse_step

HUGE = 10**9


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("step", "shape"),
    [
        ({"op": "diff", "n": HUGE}, (0,)),
        ({"op": "vander", "N": HUGE}, (10**8, HUGE)),
    ],
)
def test_a_rehearsal_ends(step, shape):
    with dry_mesh(), np.errstate(all="ignore"):
        assert parse_step(1, step)(dk.empty(10**8, split=0)).shape == shape


@pytest.mark.timeout(60)
@pytest.mark.parametrize(("axis", "shape"), [(None, ()), (1, (10**12,))])
def test_a_rehearsal_of_a_variance_about_a_given_mean_ends(axis, shape):
    with dry_mesh(), np.errstate(all="ignore"):
        assert dk.var(dk.empty((10**12, 4), split=0), axis, mean=0.5).shape == shape


@pytest.mark.timeout(60)
@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_diff_beyond_the_length_is_numpys(dtype):
    x = np.arange(12).reshape(4, 3).astype(dtype)
    for n in (3, 4, 5, HUGE):
        found = dk.diff(dk.split_data(x, 3), n, axis=0).numpy()
        np.testing.assert_array_equal(found, np.diff(x, min(n, 9), axis=0), strict=True)


@pytest.mark.parametrize("decimals", [300, 309, 1000, -309, -1000])
def test_rounding_to_very_many_places_is_numpys(decimals):
    x = np.array([0, 1.5, -1e-300, 1e300])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(dk.round(x, decimals).numpy(), np.round(x, decimals))
