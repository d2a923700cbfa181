"""The libraries of the formats, each of which comes with an extra."""

import importlib
from typing import Any

_EXTRAS = {
    "h5py": "hdf5",
    "netCDF4": "netcdf",
    "pyarrow": "parquet",
    "safetensors": "safetensors",
    "tifffile": "tiff",
    "xarray": "xarray",
    "zarr": "zarr",
}


def missing(module: str, purpose: str) -> ImportError:
    module = module.partition(".")[0]
    command = f"pip install 'distkit[{_EXTRAS[module]}]'"
    return ImportError(f"{purpose} needs {module}; install it with: {command}")


def needed(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(module, purpose) from error
