"""Replicated values on GPUs are compared whole, by default."""

import pytest
from gpu.simulated import assert_passed, stand_in

from support.ranks import run_script

SCRIPT = """
    import cupy, numpy as np, pytest, distkit as dk

    rank = dk.init("cuda", timeout=60).rank
    for rows in (6, 100, 2000):  # sent as they are, hashed on the host, hashed on the GPU
        x, table = dk.ones((rows, 10), split=0), np.ones((rows, 10))
        for put in (dk.tensor, cupy.asarray, lambda a: dk.tensor(a.T.copy()).T[::-1]):
            table[5] = 1
            assert (x * put(table)).sum().item() == 10 * rows
            table[5] += rank
            with pytest.raises(dk.MismatchError, match="multiply.*x2"):
                (x * put(table)).sum()
"""


@pytest.mark.mpi
def test_one_row_that_differs_is_found(tmp_path):
    assert_passed(run_script(SCRIPT, tmp_path, 2, env=stand_in(2)))
