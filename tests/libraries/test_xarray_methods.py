"""`dk.xarray`'s stand-ins against xarray's methods on NumPy arrays.

Where those need bottleneck or numbagg, pandas gives the expected values.
"""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import distkit as dk
from support.arrays import assert_close

DIMS = ("time", "lat", "lon")
COORDS = {
    "time": xr.date_range("2001-01-01", periods=24, freq="MS"),
    "lat": np.linspace(60, -60, 7),
    "lon": np.arange(0.0, 360, 60),
}
RNG = np.random.default_rng(0)
VALUES = np.where(RNG.random((24, 7, 6)) < 0.25, np.nan, RNG.normal(size=(24, 7, 6)).round(1))
VALUES[:, 2, 3] = VALUES[5] = np.nan
SPLITS = {0: [10, 0, 1, 13], 1: [2, 2, 0, 3]}
PLAIN = xr.DataArray(VALUES, COORDS, DIMS, "t", {"units": "K"})


def points(*values):
    return xr.DataArray(list(values), {"site": list("abc")})


def both(a):
    return xr.Dataset({"t": a, "u": 2 * a.fillna(1), "height": ("lon", np.arange(6.0))})


class Methods:
    """Spells `dk.xarray.name(obj, ...)` as `obj.name(...)`."""

    def __getattr__(self, name):
        return lambda obj, *args, **kwargs: getattr(obj, name)(*args, **kwargs)


CALLS = {
    "isel at points": lambda m, a: m.isel(
        a, lat=points(0, 6, 3), lon=points(1, 1, -1), time=[4, 2]
    ),
    "isel at a maximum": lambda m, a: m.isel(a, time=a.fillna(0).argmax("time")),
    "isel of a dataset": lambda m, a: m.isel(both(a), lon=a.fillna(0).argmin("lon"), drop=True),
    "sel": lambda m, a: m.sel(a, lat=points(1, 38, -70), lon=points(5, 99, 1), method="nearest"),
    "idxmax of dates": lambda m, a: m.idxmax(a, "time"),
    "idxmin": lambda m, a: m.idxmin(a, "lon", fill_value=-1),
    "dropna": lambda m, a: m.dropna(a, "time", thresh=32),
    "dropna of a dataset": lambda m, a: m.dropna(both(a), "time", how="all", subset=["t"]),
    "where": lambda m, a: m.where(a, a > 2, drop=True),
    "first": lambda m, a: m.first(a.resample(time="YS")),
    "last": lambda m, a: m.last(a.groupby("time.season")),
    "interpolate_na": lambda m, a: m.interpolate_na(a, "time"),
    "interpolate_na nearest": lambda m, a: m.interpolate_na(a, "lon", "nearest", limit=1),
    "interpolate_na by xarray": lambda m, a: m.interpolate_na(a[:, :2], "time", "pchip"),
    "interp": lambda m, a: m.interp(a, lat=[-70, -60, 10, 20], lon=100),
    "interp in time": lambda m, a: m.interp(both(a), time=["2001-03-15", "2002-01-01"]),
    "interp at points": lambda m, a: m.interp(a, lat=points(1, 38, -7), lon=points(5, 99, 1)),
    "interp nearest": lambda m, a: m.interp(a, lon=[-5, 31, 200], method="nearest"),
    "interp by xarray": lambda m, a: m.interp(a.fillna(0), lat=[5, 15], method="cubic"),
    "interp of a series": lambda m, a: m.interp(a[0, 0], lon=np.arange(0, 320, 20)),
    "polyfit": lambda m, a: m.polyfit(a, "time", 1, full=True),
    "polyfit with few points": lambda m, a: m.polyfit(a[:6], "lon", 3),
    "polyfit without gaps": lambda m, a: m.polyfit(
        a.fillna(0), "lat", 2, w=np.arange(7.0), cov=True
    ),
}


def cubes():
    for axis, counts in SPLITS.items():
        yield PLAIN.copy(data=dk.split_data(VALUES, batch_axis=axis, counts=counts))


def on_host(obj):
    def whole(variable):
        data = variable.data
        return variable.copy(data=data.numpy()) if isinstance(data, dk.Tensor) else variable

    coords = {name: whole(coord.variable) for name, coord in obj.coords.items()}
    if isinstance(obj, xr.DataArray):
        return xr.DataArray(whole(obj.variable), coords, name=obj.name)
    return xr.Dataset({name: whole(array.variable) for name, array in obj.items()}, coords)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_as_xarrays_method(name):
    expected = CALLS[name](Methods(), PLAIN)
    for cube in cubes():
        result = on_host(CALLS[name](dk.xarray, cube))
        xr.testing.assert_allclose(
            result, expected, rtol=1e-7, atol=1e-24 if name == "polyfit" else 1e-10
        )
        if isinstance(expected, xr.DataArray):
            assert (result.name, result.attrs) == (expected.name, expected.attrs)


def short_gaps_filled(table):
    filled = table.interpolate(limit_area="inside")
    is_lone = table.shift(1).notna() & table.shift(-1).notna()
    return filled.where(table.notna() | is_lone)


BY_PANDAS = {
    "ffill": (lambda a: dk.xarray.ffill(a, "time"), lambda table: table.ffill()),
    "bfill": (lambda a: dk.xarray.bfill(a, "time", 1), lambda table: table.bfill(limit=1)),
    "rank": (lambda a: dk.xarray.rank(a, "time"), lambda table: table.rank()),
    "pct": (lambda a: dk.xarray.rank(a, "time", pct=True), lambda table: table.rank(pct=True)),
    "max_gap": (
        lambda a: dk.xarray.interpolate_na(a, "time", use_coordinate=False, max_gap=2),
        short_gaps_filled,
    ),
}


@pytest.mark.parametrize("name", BY_PANDAS)
def test_as_pandas(name, ungathered):
    ours, theirs = BY_PANDAS[name]
    expected = theirs(pd.DataFrame(VALUES.reshape(24, -1))).to_numpy().reshape(VALUES.shape)
    for cube in cubes():
        assert_close(ungathered(ours, cube).data, expected)
    np.testing.assert_allclose(ours(PLAIN).data, expected, atol=1e-12)


def test_filled_values_pass_gradients():
    x = dk.split_data(np.array([np.nan, 1, np.nan, np.nan, 4, np.nan])).requires_grad_()
    series = xr.DataArray(x, dims="t")
    (
        dk.xarray.ffill(series, "t").sum() + dk.xarray.interpolate_na(series, "t").sum()
    ).data.backward()
    assert_close(x.grad, np.array([0, 5.0, 0, 0, 4, 0]))


def test_a_gap_in_time_is_measured_in_time():
    days = np.array([0, 1, 2, 5, 6], "datetime64[D]").astype("datetime64[ns]")
    series = xr.DataArray(dk.split_data(np.array([0, np.nan, 4, np.nan, 8])), {"time": days})
    filled = dk.xarray.interpolate_na(series, "time", max_gap="3D")
    assert_close(filled.data, np.array([0, 2, 4, np.nan, 8]))
