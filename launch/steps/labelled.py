"""Reading the labels of a job's input, and storing those of its results in netCDF or Zarr."""

import contextlib
import importlib.util
import os
import posixpath
from pathlib import Path
from typing import Any

import numpy as np

import distkit as dk
from distkit.files.drafts import Drafts
from distkit.files.formats import hdf5, hdf5_reading, netcdf, zarr_folders, zarr_reading
from distkit.files.formats.table import ZARR, format_for, is_zarr, open_source
from distkit.files.staging import has_content
from distkit.launch.jobs.job import StepsJob
from distkit.launch.steps.labels import Label, Labels
from distkit.xarray.encoding import library


def _keeps_labels(path: Path | None) -> bool:
    return path is not None and "dims" in format_for(str(path)).options


def read_labels(job: StepsJob, files: list[str], x: dk.Tensor) -> Labels:
    """Collective."""
    found: Labels = []
    if _keeps_labels(job.output) or _keeps_labels(job.gradient):
        found = x.mesh.transport.together(lambda: [] if x.mesh.rank else _labels(job, files))[0]
    return found if len(found) == x.ndim else [None] * x.ndim


def _labels(job: StepsJob, files: list[str]) -> Labels:
    if not (is_zarr(files[0]) or netcdf.is_classic(files[0]) or hdf5.is_hdf5_at(files[0])):
        return []
    with contextlib.ExitStack() as held:
        source = open_source(files[0], job.dataset, held)
        dims = hdf5_reading.dims_of(source) if hasattr(source, "dataset") else source.dims
    group, labels = posixpath.dirname(job.dataset or ""), list[Label | None]([None] * job.stack)
    for axis, dim in enumerate(dims or ()):
        own = files if axis == 0 and not job.stack else files[:1]
        labels.append(_joined([_stored(file, group, dim) for file in own]) if dim else None)
    return labels


def _stored(path: str, group: str, dim: str) -> Label:
    """With its coordinate, if the file has one of numbers."""
    with contextlib.suppress(ValueError), contextlib.ExitStack() as held:
        source = open_source(path, posixpath.join(group, dim), held)
        if len(source.shape) == 1 and source.dtype.kind in "iuf":
            values = np.empty(source.shape, source.dtype)
            source.read((slice(0, len(values)),), values)
            return Label(dim, values.astype(values.dtype.name), _own_attributes(source.attrs))
    return Label(dim, None, {})


def _own_attributes(attrs: Any) -> dict[str, Any]:
    """Without HDF5's bookkeeping, and names of variables that are not carried along."""
    left = ("CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "_Netcdf4", "bounds")
    found = {key: attrs[key] for key in attrs if not key.startswith(left)}
    found = {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in found.items()}
    return {
        k: v[0] if isinstance(v, np.ndarray) and v.shape == (1,) else v for k, v in found.items()
    }


def _joined(parts: list[Label]) -> Label:
    first = parts[0]
    if any(part.values is None for part in parts):
        return Label(first.name, None, {})
    if len({repr(_meaning(part)) for part in parts}) == 1:
        return first._replace(values=np.concatenate([part.values for part in parts]))
    if not importlib.util.find_spec("xarray"):
        return Label(first.name, None, {})
    # Files often count time from their own first day.
    xarray, name = library(), first.name
    decoded = [xarray.decode_cf(xarray.Dataset({name: (name, *part[1:])}))[name] for part in parts]
    if len({each.attrs.get("units") for each in decoded}) > 1:
        raise ValueError(f"the files give the coordinate {name!r} in different units")
    whole = xarray.concat(decoded, name).variable.to_base_variable()
    whole.encoding = {k: v for k, v in whole.encoding.items() if k in ("units", "calendar")}
    whole.encoding |= {"dtype": "f8", "_FillValue": None}
    stored = xarray.conventions.encode_cf_variable(whole)
    return Label(name, stored.values, stored.attrs)


def _meaning(label: Label) -> list[Any]:
    return [label.attrs.get(key) for key in ("units", "calendar", "scale_factor", "add_offset")]


def write_labelled(
    drafts: Drafts, path: Path, x: dk.Tensor, dataset: str | None, labels: Labels
) -> None:
    """Collective. A label that the file already uses for something else is left out."""
    if not (_keeps_labels(path) and any(labels)):
        drafts.write(path, x, dataset)
        return
    target, group = os.path.realpath(path), posixpath.dirname(dataset or "")
    own = posixpath.basename(dataset or "data")
    is_lone = format_for(str(path)) is ZARR and not dataset and not zarr_folders.is_group(target)
    uses = x.mesh.transport.together(
        lambda: {} if x.mesh.rank or is_lone else _in_use(target, group, own, labels)
    )[0]
    uses |= drafts.notes.setdefault((target, group), {})
    dims = []
    for axis, (label, length) in enumerate(zip(labels, x.shape)):
        taken = label and uses.get(label.name)
        if not label or label.name == own or (taken and not _agrees(label, length, *taken)):
            dims.append(f"{own}_dim_{axis}")
            continue
        dims.append(label.name)
        if not (taken or is_lone) and label.values is not None:
            name = posixpath.join(group, label.name)
            drafts.write(path, dk.tensor(label.values), name, dims=[label.name], attrs=label.attrs)
        uses[label.name] = drafts.notes[target, group][label.name] = length, label
    drafts.write(path, x, dataset, dims=dims)


def _agrees(label: Label, length: int, stored_length: int, stored: Label) -> bool:
    is_equal = np.array_equal(np.asarray(label.values), np.asarray(stored.values))
    return length == stored_length and is_equal and _meaning(label) == _meaning(stored)


def _in_use(target: str, group: str, own: str, labels: Labels) -> dict[str, tuple[int, Label]]:
    """The length and the coordinate of each of these dimensions that the file has."""
    lengths: dict[str, int] = {}
    if is_zarr(target):
        for name, array in zarr_reading.arrays_in(zarr_reading.opened(target)).items():
            if posixpath.dirname(name) == group.strip("/") and array.basename != own:
                lengths = {array.basename: -1} | lengths
                lengths |= zip(zarr_reading.dims_of(array) or (), array.shape)
    elif os.path.isfile(target) and has_content(target):
        with netcdf.opened(target) as file, contextlib.suppress(LookupError):
            place = file[group] if group.strip("/") else file
            lengths = dict.fromkeys(place.variables, -1)
            lengths |= {name: len(dim) for name, dim in place.dimensions.items()}
    names = [label.name for label in labels if label and label.name in lengths]
    return {name: (lengths[name], _stored(target, group, name)) for name in names}
