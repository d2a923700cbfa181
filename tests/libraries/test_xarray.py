import numpy as np
import pytest
import xarray as xr

import distkit as dk
from support.arrays import assert_close

DIMS = ("time", "lat", "lon")
COORDS = {
    "time": xr.date_range("2001-01-01", periods=48, freq="MS"),
    "lat": np.linspace(-75, 75, 9),
    "lon": np.arange(0.0, 360, 36),
}
RNG = np.random.default_rng(0)
VALUES = np.where(RNG.random((48, 9, 10)) < 0.1, np.nan, RNG.normal(size=(48, 9, 10)))
SPLITS = {0: [20, 0, 1, 27], 1: [2, 4, 0, 3]}


def area(cube):
    return np.cos(np.deg2rad(cube.lat))


def anomalies(cube):
    months = cube.groupby("time.month")
    return months - months.mean()


CALLS = {
    "sum": lambda a: a.sum("time"),
    "mean": lambda a: a.mean(["lat", "lon"]),
    "mean with NaN": lambda a: a.mean("time", skipna=False),
    "min_count": lambda a: a.sum("time", min_count=44),
    "std": lambda a: a.std("time", ddof=1),
    "var": lambda a: a.var(),
    "min": lambda a: a.min("lat"),
    "max": lambda a: a.max("time"),
    "prod": lambda a: a.prod("lat"),
    "count": lambda a: a.count("time"),
    "any": lambda a: (a > 2).any("time"),
    "argmax": lambda a: a.argmax("time"),
    "median": lambda a: a.median("time"),
    "cumsum": lambda a: a.cumsum("time"),
    "cumprod": lambda a: a.cumprod("lat"),
    "quantile": lambda a: a.quantile([0.1, 0.9], "time"),
    "quantile of all": lambda a: a.quantile(0.3),
    "quantile with NaN": lambda a: a.quantile(0.3, ["lat", "lon"], skipna=False),
    "rolling mean": lambda a: a.rolling(time=5, center=True, min_periods=2).mean(),
    "rolling max": lambda a: a.rolling(time=3, lat=2).max(),
    "rolling std": lambda a: a.rolling(time=4, min_periods=3).std(),
    "groupby mean": lambda a: a.groupby("time.season").mean(),
    "groupby quantile": lambda a: a.groupby("time.year").quantile(0.5),
    "anomalies": anomalies,
    "anomalies, time last": lambda a: anomalies(a.transpose(..., "time")),
    "resample": lambda a: a.resample(time="YS").max(),
    "coarsen": lambda a: a.coarsen(time=12, lat=3).mean(),
    "weighted mean": lambda a: a.weighted(area(a)).mean(["lat", "lon"]),
    "weighted std": lambda a: a.weighted(area(a)).std(["time", "lat"]),
    "weighted by a tensor": lambda a: a.weighted(abs(a).fillna(0)).sum("time"),
    "where": lambda a: a.where(a.lat > 0, -1).fillna(0).clip(-1, 1).round(1),
    "sel": lambda a: a.sel(time=slice("2002", "2003"), lat=[0, 75]).transpose("lon", ...),
    "shift": lambda a: a.shift(time=2) + a.roll(lat=1) + a.diff("time"),
    "concat": lambda a: xr.concat([a, 2 * a], "run").stack(cell=["lat", "lon"]),
    "dot": lambda a: xr.dot(a.fillna(0), area(a)),
    "corr": lambda a: xr.corr(a, a.mean("lon"), "time"),
    "differentiate": lambda a: a.differentiate("lat"),
    "integrate": lambda a: a.fillna(0).integrate("lat"),
    "ufunc": lambda a: np.exp(a) * area(a),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CALLS)
def test_as_on_numpy(name, ungathered):
    expected = CALLS[name](xr.DataArray(VALUES, COORDS, DIMS))
    for axis, counts in SPLITS.items():
        cube = xr.DataArray(dk.split_data(VALUES, batch_axis=axis, counts=counts), COORDS, DIMS)
        result = ungathered(CALLS[name], cube)
        assert result.dims == expected.dims
        assert_close(result.data, expected.data)


def test_gradients_flow_through_xarray():
    x = dk.split_data(VALUES).requires_grad_()
    xr.DataArray(x, COORDS, DIMS).mean("time").sum().data.backward()
    known = ~np.isnan(VALUES)
    assert_close(x.grad, known / known.sum(0))


def test_printing_communicates_nothing(mesh):
    cube = xr.DataArray(dk.split_data(VALUES), COORDS, DIMS)
    if mesh.rank == 0:
        assert "split=0" in repr(cube)
        assert "time" in repr(cube.to_dataset(name="cube"))


def test_the_watch_notices_a_gather(ungathered):
    for gather in (dk.gather, dk.Tensor.numpy):
        with pytest.raises(AssertionError, match="a gather"):
            ungathered(gather, dk.split_data(VALUES))
