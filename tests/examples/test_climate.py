import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.ci_only


def test_each_step_matches_numpy(example):
    names = example("climate")
    cube = names["make_cube"](8, 8)
    slope, rest = names["detrend"](names["anomalies"](cube))
    patterns, series, _ = names["eofs"](rest.fillna(0), 2, rounds=1)
    assert (cube.data.split, slope.data.split, patterns.data.split) == (1, 0, 1)

    by_year = cube.data.numpy().reshape(8, 12, 8, 16)
    cell = (by_year - np.nanmean(by_year, 0)).reshape(96, 8, 16)[:, 0, 3]
    decades = (cube.time - cube.time[0]).values / np.timedelta64(1, "D") / 3652.5
    known = ~np.isnan(cell)
    assert slope.data[0, 3].item() == pytest.approx(np.polyfit(decades[known], cell[known], 1)[0])

    weights = np.sqrt(np.cos(np.deg2rad(cube.lat.values)))[:, None]
    u, s, vt = np.linalg.svd((np.nan_to_num(rest.data.numpy()) * weights).reshape(96, -1))
    ours = series.numpy() @ (patterns.data.numpy() * weights).reshape(2, -1)
    np.testing.assert_allclose(ours, u[:, :2] * s[:2] @ vt[:2], atol=1e-10)


@pytest.mark.mpi
def test_job_finds_what_was_planted(launch, tmp_path):
    pytest.importorskip("netCDF4"), pytest.importorskip("zarr")
    output = launch("climate", "--years", 20, "--rows", 18)
    found, planted = output.numbers("warming")
    assert found == pytest.approx(planted, abs=0.03)
    assert output.numbers("EOF 1:")[1] > 0.95
    assert output.numbers("EOF 2:")[1] > 0.95

    years = [xr.load_dataset(path) for path in sorted(tmp_path.glob("out/climate/*.nc"))]
    assert [year.temperature.encoding["dtype"] for year in years] == [np.int16] * 20
    months = xr.concat(years, "time").temperature.groupby("time.month")
    expected = months - months.mean()
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "out/climate.zarr").anomaly, expected)
