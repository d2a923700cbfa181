"""HDF5 datasets as h5py, netCDF-4 and MATLAB write them."""

import contextlib
import errno
import importlib
import os
import posixpath
from typing import Any

import numpy as np

from distkit.files.formats.hdf5_opening import damage_reported, library, opened
from distkit.files.reading import Source, choose_dataset
from distkit.files.tiles import extent, full_tile
from distkit.layout.layouts import Shape
from distkit.layout.plans import Tile

_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_NOT_A_COORDINATE = "_nc4_non_coord_"  # precedes a variable's name if a dimension has it too
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1", "char": "u2"}
_FILTERS = {307: "BZip2", 32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard"}


class Hdf5Source(Source):
    """A dataset with the shape and dtype that h5py reports."""

    def __init__(self, dataset: Any) -> None:
        if dataset.shape is None:
            raise ValueError(f"dataset {dataset.name!r} has no shape and no values")
        self.dataset, self.attrs = dataset, dataset.attrs
        self.stored_shape, self.grain = dataset.shape, dataset.chunks
        self.dtype = dataset.dtype

    def read(self, tile: Tile, out: np.ndarray) -> None:
        try:
            with damage_reported():
                self.read_values(tile, out)
        except ValueError:
            if absent := _absent_filters(self.dataset):
                raise _filter_error(self.dataset, absent) from None
            raise

    def read_values(self, tile: Tile, out: np.ndarray) -> None:
        self.dataset.read_direct(out, tile or None)


class _ArrayElements(Hdf5Source):
    """Each element is an array, whose axes follow the dataset's."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        element = np.empty((), dataset.dtype)
        self.stored_shape, self.dtype = dataset.shape + element.shape, element.dtype
        self.grain = (dataset.chunks or (1,) * dataset.ndim) + element.shape

    def read_values(self, tile: Tile, out: np.ndarray) -> None:
        ndim = self.dataset.ndim
        out[...] = self.dataset[tile[:ndim]][..., *tile[ndim:]]


class _ComplexPairs(Hdf5Source):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        self.dtype = np.result_type(dataset.dtype["real"], np.complex64)

    def read_values(self, tile: Tile, out: np.ndarray) -> None:
        pairs = self.dataset[tile]
        out.real, out.imag = pairs["real"], pairs["imag"]


class _MatlabEmpty(Hdf5Source):
    """The dataset holds the lengths of the axes, in MATLAB's order."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        kind = np.asarray(dataset.attrs.get("MATLAB_class", "double")).astype(str).item()
        self.stored_shape, self.grain = tuple(map(int, np.ravel(dataset)[::-1])), None
        if 0 not in self.stored_shape or not (kind in _MATLAB_TYPES or "int" in kind):
            raise ValueError(f"{dataset.name!r} is an empty MATLAB {kind}, not an array of numbers")
        self.dtype = np.dtype(_MATLAB_TYPES.get(kind, kind))


class _ShortVariable(Hdf5Source):
    """A netCDF variable that ends before its unlimited dimension does. The rest is fill values."""

    def __init__(self, dataset: Any, shape: Shape) -> None:
        super().__init__(dataset)
        self.stored_shape = shape

    def read_values(self, tile: Tile, out: np.ndarray) -> None:
        ends = self.dataset.shape
        stored = tuple(slice(min(s.start, n), min(s.stop, n)) for s, n in zip(tile, ends))
        out[...] = self.dataset.fillvalue
        out[full_tile(extent(stored))] = self.dataset[stored]


def _netcdf_shape(dataset: Any) -> Shape:
    """An unlimited dimension is as long as the longest variable that has it."""
    shape = list(dataset.shape)
    for axis, limit in enumerate(dataset.maxshape or ()):
        scales = [dataset] if dataset.is_scale and not axis else dataset.dims[axis].values()
        for scale in scales if limit is None else ():
            if "_Netcdf4Dimid" in scale.attrs:
                users = scale.attrs.get("REFERENCE_LIST", ())
                lengths = [dataset.file[user].shape[its_axis] for user, its_axis in users]
                own = 0 if _is_bare_dimension(scale) else len(scale)
                shape[axis] = max(shape[axis], own, *lengths)
    return tuple(shape)


def _is_bare_dimension(dataset: Any) -> bool:
    label = dataset.attrs.get("NAME")
    return isinstance(label, bytes) and label.startswith(_BARE_DIMENSION)


def _absent_filters(dataset: Any) -> list[str]:
    creation = dataset.id.get_create_plist()
    filters = map(creation.get_filter, range(creation.get_nfilters()))
    return [
        f"{_FILTERS.get(code) or name.decode(errors='replace')} ({code})"
        for code, _, _, name in filters
        if not library().h5z.filter_avail(code)
    ]


def _filter_error(dataset: Any, absent: list[str]) -> ValueError:
    return ValueError(
        f"dataset {dataset.name!r} needs the filter {' and '.join(absent)}, which HDF5 lacks here; "
        "hdf5plugin has the common ones: pip install hdf5plugin"
    )


def register_filters(dataset: Any) -> None:
    if _absent_filters(dataset):
        with contextlib.suppress(ImportError):
            importlib.import_module("hdf5plugin")


def _require_sources(dataset: Any, above: tuple[Any, ...] = ()) -> None:
    """HDF5 gives fill values for each source of a virtual dataset that it cannot open."""
    if dataset in above:
        raise ValueError(f"the virtual dataset {dataset.name!r} is its own source")
    register_filters(dataset)
    creation = dataset.id.get_create_plist()
    maps = range(creation.get_virtual_count() if dataset.is_virtual else 0)
    sources = {(creation.get_virtual_filename(i), creation.get_virtual_dsetname(i)) for i in maps}
    for file_name, name in sorted(sources):
        if "%b" in file_name + name:
            continue  # a series of sources, which ends where they do
        file_name, name = file_name.replace("%%", "%"), name.replace("%%", "%")
        path = _source_path(dataset, file_name)
        with opened(path, "r") if path else contextlib.nullcontext({}) as file:
            if name not in file:
                reason = f"the virtual dataset {dataset.name!r} lacks its source"
                raise OSError(errno.ENOENT, f"{reason}, {name!r} in '{file_name}'")
            _require_sources(file[name], (*above, dataset))


def _source_path(dataset: Any, name: str) -> str | None:
    """The first of the places in which HDF5 looks that has the file."""
    own = str(dataset.file.filename)
    if name == ".":
        return own
    home = os.path.dirname(os.path.abspath(own))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", home).split(":")
    folders = [*filter(None, prefixes), home, "", os.path.dirname(os.path.realpath(own))]
    first, rest = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    return next(filter(os.path.isfile, first + [os.path.join(at, rest) for at in folders]), None)


def dataset_names(file: Any) -> list[str]:
    """One name for each dataset. h5py's `visititems` would read every dataset's index of chunks."""
    h5py = library()
    found: dict[Any, str] = {}

    def visit(name: str, link: Any) -> None:
        if isinstance(link, h5py.HardLink) and isinstance(item := file[name], h5py.Dataset):
            found.setdefault(item.id, name)

    file.visititems_links(visit)
    return list(found.values())


def _arrays(file: Any) -> list[str]:
    return [name for name in dataset_names(file) if not _is_bare_dimension(file[name])]


@damage_reported()
def variable_names(path: str) -> set[str]:
    """Every dataset of the file, by the name that netCDF would give it."""
    with opened(path, "r") as file:
        return {name.replace(_NOT_A_COORDINATE, "") for name in _arrays(file)}


def _find(file: Any, name: str | None) -> Any:
    if name:
        group, own = posixpath.split(name)
        found = file.get(posixpath.join(group, _NOT_A_COORDINATE + own), file.get(name))
        # netCDF's placeholder for a dimension without coordinates would read as zeros.
        if isinstance(found, library().Dataset) and not _is_bare_dimension(found):
            return found
    names = _arrays(file)
    data = [each for each in names if not file[each].is_scale]
    return file[choose_dataset(data if name is None and len(data) == 1 else names, name)]


@damage_reported()
def hold(path: str, held: contextlib.ExitStack) -> None:
    """For another library's reading: wait for the file's lock, and refuse missing sources."""
    file = held.enter_context(opened(path, "r"))
    for name in dataset_names(file):
        _require_sources(file[name])


@damage_reported()
def open_array(path: str, name: str | None, held: contextlib.ExitStack) -> Hdf5Source:
    dataset = _find(held.enter_context(opened(path, "r")), name)
    plain = Hdf5Source(dataset)
    _require_sources(dataset)
    if dataset.attrs.get("MATLAB_empty"):
        return _MatlabEmpty(dataset)
    if dataset.dtype.subdtype:
        return _ArrayElements(dataset)
    if dataset.dtype.names == ("real", "imag"):
        return _ComplexPairs(dataset)
    shape = _netcdf_shape(dataset) if None in dataset.maxshape else dataset.shape
    return plain if shape == dataset.shape else _ShortVariable(dataset, shape)
