"""xarray Datasets whose data variables are split tensors: their files, and more methods."""

import distkit.declared  # noqa: F401 (it loads the ops, which the methods of a tensor look up)
from distkit.xarray.fitting import interp, polyfit
from distkit.xarray.gaps import bfill, ffill, interpolate_na
from distkit.xarray.opening import open_dataset, open_mfdataset
from distkit.xarray.ordering import first, last, rank
from distkit.xarray.saving import save
from distkit.xarray.selecting import dropna, idxmax, idxmin, isel, sel, where

__all__ = [
    "bfill",
    "dropna",
    "ffill",
    "first",
    "idxmax",
    "idxmin",
    "interp",
    "interpolate_na",
    "isel",
    "last",
    "open_dataset",
    "open_mfdataset",
    "polyfit",
    "rank",
    "save",
    "sel",
    "where",
]
