import numpy as np
import pytest
from matplotlib.cbook import get_sample_data

import distkit as dk


def least_squares_error():
    """What the best 5 × 5 filter leaves, by NumPy alone and with NumPy's own noise."""
    clean = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    noisy = np.random.default_rng(0).normal(clean, 25)
    patches = np.lib.stride_tricks.sliding_window_view(noisy, (5, 5)).reshape(-1, 25)
    squares = np.linalg.lstsq(patches, clean[2:-2, 2:-2].ravel())[1]
    return np.sqrt(squares[0] / len(patches))


@pytest.mark.mpi
def test_descent_reaches_the_least_squares_filter(launch):
    output = launch("denoise")
    assert f"ranks: 2, CPU kernel: {dk.cpu_kernel()}" in output
    assert output.numbers("map") == [344, 403, 172, 172]
    assert output.numbers("patches") == [340, 399, 5, 5, 172, 168]
    assert output.numbers("error before") == pytest.approx([25], abs=0.2)
    assert output.numbers("error after") == pytest.approx([least_squares_error()], abs=0.15)
