"""What the first use of distkit loads: all the ops, by whichever name it comes, and no more."""

import sys

import pytest

from support.ranks import run

PROGRAMS = {
    "sparse": "x = dk.sparse.eye_array(3) @ np.ones(3)",
    "xarray": """
import xarray
xarray.Dataset({"t": ("time", np.ones(3))}).to_netcdf(sys.argv[1])
x = dk.xarray.open_dataset(sys.argv[1]).t.data
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_its_operators_work(name, tmp_path):
    pytest.importorskip("scipy" if name == "sparse" else "netCDF4")
    lines = "import sys, numpy as np, distkit as dk", PROGRAMS[name], "print(float(np.sum(x + 1)))"
    result = run([sys.executable, "-c", "\n".join(lines), tmp_path / "t.nc"], timeout=120)
    assert result.stdout.strip() == "6.0", result.stderr


def test_a_plain_program_loads_no_library_that_is_slow_to_import():
    code = "import sys, distkit as dk; dk.ones(3, split=0).sum(); print(*sys.modules)"
    loaded = set(run([sys.executable, "-c", code], timeout=120).stdout.split())
    assert "distkit.declared" in loaded
    assert not loaded & {"ml_dtypes", "scipy", "tqdm", "torch", "h5py", "pyarrow", "pandas"}
