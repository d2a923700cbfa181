"""The one table of formats: which a file has or a name asks for, and how each is written."""

import contextlib
import errno
import importlib.util
import os
import posixpath
import stat
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distkit.core.devices.dtypes import is_bfloat16
from distkit.files import staging
from distkit.files.access import Access
from distkit.files.entries import Entry, member_names
from distkit.files.extras import missing
from distkit.files.formats import (
    hdf5,
    hdf5_appending,
    hdf5_reading,
    netcdf,
    netcdf_classic,
    npy,
    npz,
    parquet,
    tiff,
    zarr_commits,
    zarr_folders,
    zarr_reading,
    zarr_writing,
)
from distkit.files.reading import Source


def _names_clash(path: str, first: str, second: str) -> bool:
    names = ["/".join(member_names(name)) for name in (first, second)]
    return posixpath.commonpath(names) in names


class Format(NamedTuple):
    """A save is `stage`, then `write_draft` for each array, then `publish`; or it is `append`."""

    name: str
    suffixes: tuple[str, ...]
    modules: tuple[str, ...]
    options: tuple[str, ...]  # the arguments of `save` that it takes
    holds: Callable[[np.dtype], bool]
    write_draft: Callable[[Access, str, str, Entry], None]
    append: Callable[[Access, str, str, Entry], bool] | None  # False if there is no array yet
    # The array that a save would write and whether it exists, or the save's error.
    survey: Callable[[str, str | None], tuple[str, bool]] | None = None
    clash: Callable[[str, str, str], bool] = _names_clash  # whether two names exclude each other
    stage: Callable[[Access, str], str] = staging.stage_file
    publish: Callable[[str, str], None] = staging.publish

    def require_libraries(self) -> None:
        for module in self.modules:
            if importlib.util.find_spec(module) is None:
                raise missing(module, self.name)

    def require_dtype(self, dtype: np.dtype) -> None:
        if not self.holds(dtype):
            raise ValueError(
                f"this format has no {dtype.name}; use .npy, a checkpoint or x.astype(...)"
            )


NPY = Format(".npy", (".npy",), (), (), lambda dtype: True, npy.write_draft, npy.append)
HDF5 = Format(
    "HDF5",
    (".h5", ".hdf5", ".hdf", ".he5"),
    ("h5py",),
    ("dataset", "attrs"),
    lambda dtype: not is_bfloat16(dtype),
    hdf5.write_draft,
    hdf5_appending.append,
    hdf5.survey,
    hdf5.clash,
)
NETCDF = Format(
    "netCDF",
    (".nc", ".nc4"),
    ("netCDF4", "h5py"),
    ("dataset", "dims", "attrs", "chunks"),
    lambda dtype: dtype.kind in "iu" or dtype.char in "fd",
    netcdf.write_draft,
    None,
    netcdf.survey,
)
ZARR = Format(
    "Zarr",
    (".zarr",),
    ("zarr",),
    ("dataset", "dims", "attrs", "chunks", "zarr_format"),
    lambda dtype: dtype.kind in "biu" or dtype.char in "efdFD",
    zarr_writing.write_draft,
    zarr_writing.append,
    zarr_writing.survey,
    stage=zarr_commits.stage,
    publish=zarr_commits.publish,
)
TIFF = Format(
    "TIFF",
    (".tif", ".tiff"),
    ("tifffile",),
    (),
    lambda dtype: dtype.kind in "iu" or dtype.char in "efdFD",
    tiff.write_draft,
    None,
)
PARQUET = Format(
    "Parquet",
    (".parquet", ".pq"),
    ("pyarrow",),
    ("dataset",),
    parquet.holds,
    parquet.write_draft,
    None,
    parquet.survey,
    lambda *_: True,
)
FORMATS = (NPY, HDF5, NETCDF, ZARR, TIFF, PARQUET)


def format_for(path: str) -> Format:
    """The format that a save to `path` writes."""
    if zarr_reading.is_url(path):
        raise ValueError("a URL can only be read; save to a folder that all ranks share")
    suffix = os.path.splitext(path.rstrip("/"))[1].lower()
    for candidate in FORMATS:
        if suffix in candidate.suffixes:
            return candidate
    others = ", ".join(f"for {each.name} in {each.suffixes[0]}" for each in FORMATS[1:])
    raise ValueError(f"the name must end in .npy, or {others}")


def is_zarr(path: str) -> bool:
    return zarr_reading.is_url(path) or zarr_folders.metadata_of(path) is not None


def open_source(path: str, dataset: str | None, held: contextlib.ExitStack) -> Source:
    """The format is told from the content, since people name files freely."""
    if is_zarr(path):
        return zarr_reading.open_array(path, dataset)
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(
            errno.EISDIR,
            "this is a folder, but no Zarr store; name its files with a pattern such as "
            "'folder/*.nc'. A checkpoint opens with load_checkpoint",
        )
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise ValueError("the file is empty, or is a pipe or a device")
    file = held.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
    magic = os.pread(file.fileno(), len(npy.MAGIC), 0)
    if magic == npy.MAGIC:
        if dataset is not None:
            raise ValueError("a .npy file holds one array, so leave dataset= out")
        return npy.open_array(file, os.fstat(file.fileno()).st_size)
    if magic.startswith(npz.MAGIC):
        return npz.open_array(file, dataset, held)
    if magic.startswith(netcdf_classic.MAGIC):
        return netcdf.open_classic(file, dataset, held)
    if hdf5.superblock_of(file) is not None:
        return hdf5_reading.open_array(path, dataset, held)
    if magic.startswith(tiff.MAGIC):
        return tiff.open_array(file, dataset, held)
    if magic.startswith(parquet.MAGIC):
        raise ValueError("a Parquet file holds a table; read it with load_table")
    raise ValueError(f"not a .npy, .npz, netCDF, TIFF or HDF5 file; it starts with {magic!r}")
