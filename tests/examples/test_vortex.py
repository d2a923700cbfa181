import numpy as np
import pytest

import distkit as dk


def test_the_first_change_is_taylor_and_greens(example):
    names = example("vortex")
    cube = names["Cube"](12, 0.1)
    start = names["taylor_green"](12)
    change = cube.to_grid(cube.change(cube.to_waves(start)))
    assert change.split == 1
    x, y, z = 2 * np.stack(np.meshgrid(*[np.arange(12) * np.pi / 6] * 3, indexing="ij"))
    swirl = -np.sin(x) * np.cos(z), -np.sin(y) * np.cos(z), (np.cos(x) + np.cos(y)) * np.sin(z)
    assert dk.allclose(change, np.stack(swirl) / 8 - 0.3 * start, atol=1e-13)


@pytest.mark.mpi
def test_job_accounts_for_its_energy(launch):
    output = launch("vortex", "--size", 16, "--time", 2, "--reynolds", 50)
    lost, heat = output.numbers("energy lost")
    assert lost > 0.02
    assert lost == pytest.approx(heat, rel=2e-3)
    assert output.numbers("largest divergence")[0] < 1e-14
