"""xarray Datasets whose data variables are split tensors, from and to netCDF and Zarr."""

from distkit.xarray.opening import open_dataset
from distkit.xarray.saving import save

__all__ = ["open_dataset", "save"]
