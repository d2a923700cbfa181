"""python full_disk.py FOLDER, on a small disk: saves with more and more room, until each fits."""

import errno
import itertools
import os
import shutil
import sys
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
import zarr

import distkit as dk

OLD, NEW = np.arange(10.0), np.random.default_rng(0).normal(size=3000)
DATASET = xr.Dataset({"data": ("new", dk.split_data(NEW)), "whole": ("new", NEW)})


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("x.*/**/*")} | {
        path: path.is_file() and path.read_bytes() for path in Path().glob("*x.*")
    }


def squeeze(name, save, expected):
    dk.save(name, OLD, dataset="data")
    if name.endswith(".zarr"):
        zarr.consolidate_metadata(name)
    before = contents()
    for pages in itertools.count():
        Path("filler").write_bytes(b"")
        Path("filler").write_bytes(bytes(shutil.disk_usage(".").free - 4096 * pages))
        try:
            save(name)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC, (name, pages, error)
        assert contents() == before, (name, pages)
    assert pages
    np.testing.assert_array_equal(dk.load(name, dataset="data").numpy(), expected)
    os.unlink("filler")
    shutil.rmtree(name) if os.path.isdir(name) else os.unlink(name)


os.chdir(sys.argv[1])
for file in ("x.zarr", "x.h5"):
    squeeze(file, lambda name: dk.save(name, NEW, append=True), np.append(OLD, NEW))
netCDF4.Dataset("x.classic.nc", "w", format="NETCDF3_CLASSIC").close()
for file in ("x.classic.nc", "x.zarr", "x.h5", "x.nc"):
    squeeze(file, lambda name: dk.save(name, NEW), NEW)
for file in ("x.zarr", "x.nc"):
    squeeze(file, lambda name: dk.xarray.save(name, DATASET), NEW)
