"""`open_dataset`: xarray decodes, and each rank reads its own part."""

import contextlib
import errno
import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from distkit.core.layout.layouts import balanced
from distkit.core.layout.plans import Tile
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import timed
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.files.access import Access, path_text
from distkit.files.arrays import described, read_shards
from distkit.files.extras import needed
from distkit.files.formats import hdf5, hdf5_reading, netcdf, table, zarr_folders, zarr_reading
from distkit.files.reading import Source, digest_of
from distkit.files.versions import load_one_version, recover
from distkit.files.writing import text_digest, values_digest
from distkit.xarray.dimensions import chosen_dimension
from distkit.xarray.encoding import note_invalid


@timed
def open_dataset(path: Any, *, split: Hashable | None = ..., **options: Any) -> Any:
    """Read a netCDF file or a Zarr group as a decoded xarray Dataset.

    Each numeric data variable with the dimension `split` is a tensor split along it. Coordinates
    and other variables are NumPy arrays, whole on every rank. No file stays open.

    Args:
        split: the name of a dimension; None splits nothing. Unless it is given it is "time", or
            without that, the dimension that cuts the data most finely.
        options: for `xarray.open_dataset`, such as `group`, `drop_variables` or `decode_times`.
    """
    mesh, path = get_mesh(), path_text("open_dataset", path)
    note(mesh, "open_dataset", path=path, split=split, options=text_digest(sorted(options.items())))
    if "chunks" in options:
        raise TypeError("open_dataset: chunks= is for Dask; choose the shards with split=")

    def begin(access: Access) -> Callable[[], Any]:
        access.on_rank(0, lambda: recover(path))
        access.require_visible(path)
        lazy = access.keep(lambda: _open(path, split, options, access.held))
        dim = chosen_dimension(lazy) if split is ... else split
        sources = {
            name: _Variable(array.variable, path)
            for name, array in lazy.data_vars.items()
            if dim in array.dims and array.dtype.kind in "biufc"
        }
        access.require_same(lambda: _described(lazy, sources))
        access.require_true_copies(lambda: _digest(path, lazy, sources))
        return lambda: _read(mesh, path, lazy, sources, dim)

    return load_one_version(mesh, "open_dataset", path, path, begin)


@contextlib.contextmanager
def _damage_reported(path: str) -> Iterator[None]:
    with (zarr_reading if table.is_zarr(path) else netcdf).damage_reported():
        yield


def _open(path: str, split: Any, options: dict[str, Any], held: contextlib.ExitStack) -> Any:
    xarray = needed("xarray", "distkit.xarray")
    if table.is_zarr(path):
        if isinstance(zarr_reading.opened(path), zarr_folders.library().Array):
            raise ValueError("this Zarr store is one array and not a group; read it with load")
        # The members' own metadata is always current, but a server may not list them.
        defaults = {"engine": "zarr", "consolidated": None if zarr_reading.is_url(path) else False}
    else:
        os.stat(path)
        table.NETCDF.require_libraries()
        if os.path.isdir(path):
            raise OSError(errno.EISDIR, "this is a folder, but no Zarr store")
        if not netcdf.is_classic(path):
            if not hdf5.is_hdf5_at(path):
                raise ValueError("not a netCDF file or a Zarr store")
            hdf5_reading.hold(path, held)
        defaults = {"engine": "netcdf4"}
    with _damage_reported(path):
        lazy = held.enter_context(
            xarray.open_dataset(path, **defaults | options | {"cache": False})
        )
    if split not in (None, ..., *lazy.dims):
        raise ValueError(f"there is no dimension {split!r}; choose split= from {list(lazy.dims)}")
    return lazy


class _Variable(Source):
    def __init__(self, variable: Any, path: str) -> None:
        self.variable, self.path = variable, path
        self.stored_shape, self.dtype = variable.shape, variable.dtype
        chunks = variable.encoding.get("preferred_chunks") or {}
        self.grain = tuple(chunks.get(dim, 1) for dim in variable.dims)

    def read(self, tile: Tile, out: np.ndarray) -> None:
        with _damage_reported(self.path):
            out[...] = self.variable[tile].values


def _described(lazy: Any, sources: dict[Hashable, _Variable]) -> str:
    found = sorted(f"{name}: {described(source)}" for name, source in sources.items())
    return "; ".join([f"the dimensions {sorted(lazy.sizes.items())}", *found])


def _digest(path: str, lazy: Any, sources: dict[Hashable, _Variable]) -> str:
    with _damage_reported(path):
        found = [
            (name, digest_of(sources[name]) if name in sources else values_digest(variable.values))
            for name, variable in sorted(lazy.variables.items())
        ]
    attrs = [sorted(lazy[name].attrs.items()) for name, _ in found]
    return text_digest((found, attrs))


def _read(mesh: Mesh, path: str, lazy: Any, sources: dict[Hashable, _Variable], split: Any) -> Any:
    dataset = lazy.copy()
    # Zarr lists a group in the order in which its reads finish, which differs between ranks.
    if table.is_zarr(path):
        dataset = dataset[sorted(dataset.variables)]
    for name, variable in dataset.variables.items():
        if name in sources:
            layout = balanced(variable.shape, variable.get_axis_num(split), mesh.num_shards)
            variable.data = Tensor(read_shards(mesh, layout, sources[name]))
        else:
            with _damage_reported(path):
                variable.load()
        note_invalid(mesh, variable)
    dataset.set_close(None)
    return dataset
