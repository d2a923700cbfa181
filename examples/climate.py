"""Anomalies, trends and EOFs of a (time, lat, lon) cube with gaps, through xarray.

The cube is synthetic: seasons, a warming trend and two known patterns, under noise. It is stored
as a folder with a packed netCDF file for each year, as such data is published, and the results go
to a Zarr store. It is split along latitude, and no rank ever holds all of it. Needs the extras
[examples,netcdf,zarr].
"""

import argparse

import display
import numpy as np
import pictures
import xarray as xr

import distkit as dk

SPACE = ["lat", "lon"]


def true_trend(lat):
    """In kelvin per decade."""
    return 0.15 + 0.35 * np.clip(lat / 90, 0, 1) ** 2


def true_patterns(lat, lon):
    tropical = np.exp(-((lat / 14) ** 2) - ((lon - 230) / 45) ** 2)
    return tropical, np.exp(-(((lat + 45) / 14) ** 2)) * np.sin(np.deg2rad(3 * lon))


def make_cube(years, rows):
    """Synthetic monthly temperatures, as a DataArray whose data is a split tensor."""
    time = xr.date_range("1990-01-01", periods=12 * years, freq="MS")
    lat, lon = (np.arange(rows) + 0.5) * 180 / rows - 90, (np.arange(2 * rows) + 0.5) * 180 / rows
    t, y = np.arange(12 * years)[:, None, None] / 12, dk.split_data(lat[:, None])
    climate = 300 - 45 * (y / 90) ** 2 - y / 7 * np.cos(2 * np.pi * t) + true_trend(y) * t / 10
    tropical, wave = true_patterns(y, lon)
    swings = 2.4 * np.cos(2 * np.pi * t / 3.75) * tropical + 0.8 * np.cos(np.pi * t / 0.7) * wave
    values = dk.normal(climate + swings, 0.5)
    # A tenth of the readings are lost, and the far south has none in its first years.
    is_lost = (dk.uniform(dk.zeros_like(values), 1) < 0.1) | ((y < -65) & (t < years / 4))
    return xr.DataArray(dk.where(is_lost, np.nan, values), {"time": time, "lat": lat, "lon": lon})


def write_packed(folder, cube):
    """Store the cube in 16 bits a value: hundredths of a kelvin, with a number for the gaps."""
    cube = cube.assign_attrs(units="K").rename("temperature")
    cube.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -32767}
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{year}.nc" for year in np.unique(cube.time.dt.year)]
    for number, path in enumerate(paths):
        dk.xarray.save(path, cube.isel(time=slice(12 * number, 12 * number + 12)))
    return paths


def anomalies(cube):
    """Departures from each calendar month's mean."""
    months = cube.groupby("time.month")
    return months - months.mean()


def detrend(anomaly):
    """Each cell's least-squares slope per decade, over the months that it has; and what is left."""
    decades = (anomaly.time - anomaly.time[0]) / np.timedelta64(1, "D") / 3652.5
    decades = xr.where(anomaly.notnull(), decades, np.nan)
    decades, anomaly = decades - decades.mean("time"), anomaly - anomaly.mean("time")
    slope = (anomaly * decades).sum("time") / (decades**2).sum("time")
    return slope, anomaly - slope * decades


def eofs(field, count, rounds=5):
    """The leading patterns, their time series and their shares of the variance.

    Gaps start as zeros, and each round fills them from the patterns of the round before.
    """
    weights = np.sqrt(np.cos(np.deg2rad(field.lat)))
    table = (field * weights).stack(cell=SPACE).transpose("time", "cell").data
    is_gap, guess = np.isnan(table), 0
    for _ in display.progress(range(rounds), "filling gaps"):
        u, s, vt = np.linalg.svd(np.where(is_gap, guess, table), full_matrices=False)
        guess = (u[:, :count] * s[:count]) @ vt[:count]
    maps = vt[:count].reshape(count, field.lat.size, field.lon.size)
    patterns = xr.DataArray(maps, {"mode": range(count), "lat": field.lat, "lon": field.lon})
    root = np.sqrt(len(table))
    return patterns / weights * (s[:count, None, None] / root), u[:, :count] * root, s**2 / (s @ s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=30)
    parser.add_argument("--rows", type=int, default=48, help="of latitude")
    options = parser.parse_args()

    source, store = display.OUT / "climate", display.OUT / "climate.zarr"
    paths = write_packed(source, make_cube(options.years, options.rows))

    cube = dk.xarray.open_mfdataset(paths, split="lat").temperature
    missing = float(cube.isnull().mean().data)
    display.say(f"synthetic cube {cube.shape} in shards of {cube.data.counts}, {missing:.0%} gaps")
    anomaly, area = anomalies(cube), np.cos(np.deg2rad(cube.lat))
    world = anomaly.weighted(area).mean(SPACE)
    smooth = world.rolling(time=24, center=True).mean()

    slope, rest = detrend(anomaly)
    found, planted = slope.weighted(area).mean().data, true_trend(cube.lat).weighted(area).mean()
    display.say(f"warming {found:.3f} K per decade, planted {float(planted):.3f}")

    patterns, series, shares = eofs(rest, 2)
    for mode, truth in enumerate(true_patterns(cube.lat, cube.lon)):
        match = abs(xr.corr(patterns[mode], truth, weights=area).data)
        display.say(f"EOF {mode + 1}: {shares[mode]:.0%} of the variance, match {match:.3f}")

    results = {"anomaly": anomaly, "trend": slope, "patterns": patterns, "world": world}
    dk.xarray.save(store, xr.Dataset(results).drop_encoding())
    display.say(f"read {len(paths)} files in {source}, wrote {store}")

    years = (cube.time.dt.year + (cube.time.dt.month - 0.5) / 12).values
    fields = anomaly[len(years) // 8].data, slope.data, patterns.data
    curves = world.data, smooth.data, series
    display.draw("climate", (13, 6), pictures.climate, *fields, years, *curves, shares[:2])


if __name__ == "__main__":
    main()
