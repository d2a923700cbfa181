"""`save`: xarray writes what is whole on rank 0, and then the ranks add their shards."""

import functools
import os
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from distkit.core.mesh import Mesh
from distkit.core.profiling.recorder import timed
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.operands import mesh_of
from distkit.files.access import Access, naming, path_text
from distkit.files.entries import Entry, checked_chunks
from distkit.files.formats import (
    hdf5,
    netcdf,
    zarr_commits,
    zarr_folders,
    zarr_reading,
    zarr_writing,
)
from distkit.files.formats.table import NETCDF, ZARR, Format, format_for
from distkit.files.reading import listed
from distkit.files.staging import has_content, refuse_own_writer
from distkit.files.writing import note_save, text_digest, values_digest
from distkit.xarray.encoding import encoded, library, portable, require_fit, with_true_sign


@timed
def save(
    path: Any, dataset: Any, *, zarr_format: int | None = None, overwrite: bool = False
) -> None:
    """Replace the netCDF file or Zarr store `path` with an xarray Dataset or a named DataArray.

    Each rank writes its own shards of the tensors in it, packed as their `encoding` says.

    Args:
        zarr_format: 2 or 3; by default the store's, or 3 for a new one.
        overwrite: delete the stored variables and groups that `dataset` lacks. Without it, they
            make the save raise.
    """
    xarray, path = library(), path_text("save", path)
    if isinstance(dataset, xarray.DataArray):
        dataset = dataset.to_dataset()
    if not isinstance(dataset, xarray.Dataset):
        raise TypeError(f"save: needs an xarray Dataset, not {type(dataset).__name__}")
    mesh = mesh_of(variable.data for variable in dataset.variables.values())
    _note(mesh, path, dataset, zarr_format=zarr_format, overwrite=overwrite)
    with naming("save", path):
        form = _format(path, zarr_format)
        # This names each variable's coordinates in its attributes.
        variables, attrs = xarray.conventions.encode_dataset_coordinates(dataset)
        for variable in variables.values():
            variable.encoding = with_true_sign(variable.encoding)
        split = {name: v for name, v in variables.items() if type(v.data) is Tensor}
        entries = [_entry(form, name, split[name]) for name in sorted(split, key=str)]
        whole = {name: v for name, v in variables.items() if name not in split}
        rest = xarray.Dataset(whole, attrs=attrs)
    unlimited = [dim for dim in dataset.dims if dim in _unlimited(dataset)]
    with Access(mesh, "save", path) as access:
        access.everywhere(form.require_libraries)
        for name in sorted(variables, key=str):
            access.everywhere(functools.partial(require_fit, name, variables[name], form is NETCDF))
        target = access.keep(lambda: os.path.realpath(path))
        draft = form.stage(access, target)
        access.everywhere(lambda: refuse_own_writer(target))
        if not overwrite:
            access.on_rank(0, lambda: _refuse_losses(form, target, dataset))
        if form is ZARR:
            version = access.on_rank(0, lambda: zarr_writing.version_for(target, "", zarr_format))
            _write_zarr(access, draft, rest, entries, version)
            access.on_rank(0, lambda: zarr_commits.replace(draft, target))
        else:
            if access.on_rank(0, lambda: hdf5.is_hdf5_at(target)):
                hdf5.keep_writers_out(access, target)
            _write_netcdf(access, draft, rest, entries, unlimited)
            access.on_rank(0, lambda: form.publish(draft, target))


def _note(mesh: Mesh, path: str, dataset: Any, **options: Any) -> None:
    """Only rank 0's copy of anything but shards is stored, so the ranks' copies must agree."""
    names = sorted(dataset.variables, key=str)
    labels = {"variables": text_digest(names), "attrs": text_digest(sorted(dataset.attrs.items()))}
    note(mesh, "save", path=path, **options, **labels)
    for name in names if mesh.transport.journal else ():
        variable = dataset.variables[name]
        coding = sorted(portable(variable.encoding).items())
        about = text_digest((variable.dims, sorted(variable.attrs.items()), coding))
        if type(variable.data) is Tensor:
            note_save(path, variable.data, variable=str(name), attrs=about)
        else:
            note(
                mesh, "save", variable=str(name), attrs=about, values=values_digest(variable.values)
            )


def _refuse_losses(form: Format, target: str, dataset: Any) -> None:
    if form is NETCDF:
        stored = netcdf.members(target) if has_content(target) else set()
    elif zarr_folders.is_group(target):
        members = zarr_folders.members(target)
        stored = {path.name + "/" * zarr_folders.is_group(path) for path in members}
    else:
        stored = {os.path.basename(target)} if zarr_folders.metadata_of(target) else set()
    if lost := sorted(stored - set(dataset.variables)):
        raise ValueError(
            f"it holds {listed(lost)}, which the dataset lacks and so would delete; save to "
            "another path, add arrays one at a time with dk.save, or pass overwrite=True"
        )


def _format(path: str, zarr_format: int | None) -> Format:
    form = format_for(path)
    if form not in (NETCDF, ZARR):
        raise ValueError("a Dataset's name must end in .nc or .zarr")
    if zarr_format not in ((None, 2, 3) if form is ZARR else (None,)):
        raise ValueError(f"zarr_format is 2 or 3, and for Zarr alone; not {zarr_format!r} here")
    return form


def _unlimited(dataset: Any) -> Any:
    dims = dataset.encoding.get("unlimited_dims") or ()
    return [dims] if isinstance(dims, str) else dims


def _entry(form: Format, name: Hashable, variable: Any) -> Entry:
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} cannot name a stored variable; rename it")
    encoding = variable.encoding
    try:
        sample = encoded(name, variable, np.zeros((0,) * variable.ndim, variable.dtype))
    except ValueError as error:
        raise ValueError(
            f"{name!r} cannot be encoded; mend or drop its encoding: {error}"
        ) from None
    form.require_dtype(sample.dtype)
    chunks = encoding.get("chunks" if form is ZARR else "chunksizes")
    # Those of a file that was opened may no longer fit.
    fits = chunks is not None and np.size(chunks) == variable.ndim
    keys = ("zlib", "complevel", "shuffle") if encoding.get("zlib") else ()

    def encode(values: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # the sample has given them
            return np.asarray(encoded(name, variable, values))

    return Entry(
        variable.data._data,
        sample.dtype,
        name,
        variable.dims,
        sample.attrs,
        checked_chunks(chunks, variable.shape) if fits else None,
        encode=encode,
        compression={key: encoding[key] for key in keys if key in encoding},
    )


def _write_zarr(access: Access, draft: str, rest: Any, entries: list[Entry], version: int) -> None:
    def start() -> None:
        # Another store's codecs and chunks need not suit this version of the format.
        for variable in rest.variables.values():
            variable.encoding = portable(variable.encoding)
        with zarr_reading.damage_reported():
            rest.to_zarr(draft, mode="w", zarr_format=version, consolidated=False)
        for entry in entries:
            zarr_writing.create(draft, replace(entry, zarr_format=version))
        zarr_folders.consolidate(draft)

    access.on_rank(0, start)
    for entry in entries:
        zarr_writing.write_chunks(access, os.path.join(draft, entry.dataset or ""), entry)


def _write_netcdf(
    access: Access, draft: str, rest: Any, entries: list[Entry], unlimited: list[str]
) -> None:
    @netcdf.writing(draft)
    def start() -> None:
        known = [dim for dim in unlimited if dim in rest.dims]
        rest.to_netcdf(draft, engine="netcdf4", unlimited_dims=known)
        with netcdf.opened(draft, "a") as file:
            for dim in unlimited:
                if dim not in known:
                    file.createDimension(dim, None)
            for entry in entries:
                netcdf.create(file, entry)

    access.on_rank(0, start)
    netcdf.write_in_turns(access, draft, entries)
