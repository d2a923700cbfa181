"""Arrays of other libraries that stay on disk until they are indexed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, with_length
from distkit.core.layout.plans import Tile
from distkit.core.layout.tiling import cut_up, full_tile
from distkit.core.mesh import Mesh
from distkit.engine.storage.copies import identity, require_true_copies
from distkit.engine.storage.sharded import Sharded, Slot, slots
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.hdf5_needs import require_sources

_LIBRARIES = {"dask", "h5netcdf", "h5py", "netCDF4", "xarray", "zarr"}
_PIECE_BYTES = 1 << 22
_GAP_ATTRIBUTES = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}

_digests: dict[Any, str] = {}


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_on_disk(value: Any) -> bool:
    library = _library(value)
    if library not in _LIBRARIES or not hasattr(value, "dtype"):
        return False
    if library == "xarray":
        variable = getattr(value, "variable", value)
        if getattr(variable, "_in_memory", True) or type(variable._data) is Tensor:
            return False
    # Dask gives NaN for a length that it has yet to compute.
    shape = getattr(value, "shape", None) or ()
    return bool(shape) and all(isinstance(length, int | np.integer) for length in shape)


def for_the_check(value: Any) -> Any:
    """What ranks compare in place of `value`, since the check would read all of it."""
    return f"an array on disk, {value.dtype} {value.shape}" if is_on_disk(value) else value


def _path_of(array: Any) -> Any:
    """The file or folder that holds `array`, if its library tells."""
    match _library(array):
        case "h5py" if hasattr(array, "file"):
            return array.file.filename
        case "netCDF4" if hasattr(array, "group"):
            return array.group().filepath()
        case "zarr" if hasattr(array.store, "root"):
            return array.store.root / array.path
        case "xarray":
            return array.encoding.get("source")
    return None


def _stored_name(array: Any) -> str | None:
    """Its name in the file. None for xarray's, which may be any selection from that."""
    if _library(array) == "netCDF4":
        return f"{array.group().path}/{array.name} {array.mask} {array.scale}"
    return array.name if _library(array) in ("h5py", "zarr") else None


class OnDisk:
    """Such an array, of which each rank reads its own rows. An error on one is raised on all."""

    def __init__(self, mesh: Mesh, array: Any) -> None:
        self.mesh, self.array = mesh, array
        if getattr(array, "is_virtual", False):
            mesh.transport.together(lambda: require_sources(array, type(array.file)))
        # What it gives may differ from what it stores: unpacked, or with more axes.
        empty = np.asanyarray(array[:0])
        self.shape: Shape = (int(array.shape[0]), *empty.shape[1:])
        self.dtype = checked_dtype(empty.dtype)
        if mesh.transport.journal:
            path = _path_of(array)
            what = f"the array on disk in '{path}'"
            require_true_copies(mesh, what, path, self._digest, mesh.transport.together)

    def _digest(self) -> str:
        """Of all values. That of a named array is kept, since each epoch asks for it again."""
        key = _stored_name(self.array), identity(_path_of(self.array)), self.shape, self.dtype
        if key[0] is None or key not in _digests:
            digest = xxh3_64()
            for tile in self._pieces(full_tile(self.shape)):
                digest.update(self._read(tile).tobytes())
            _digests[key] = digest.hexdigest()
        return _digests[key]

    def cut(self, layout: Layout, first: int = 0) -> Sharded:
        """The shards of `layout`, whose split axis starts at the array's row `first`."""
        axis = layout.split
        assert axis is not None

        def read(slot: Slot) -> Array:
            block, start = slot.empty(self.dtype), first + slot.start
            rows = slice(start, start + slot.shape[axis])
            for tile in self._pieces(with_length(full_tile(slot.shape), axis, rows)):
                own = slice(tile[axis].start - start, tile[axis].stop - start)
                slot.device.copy(block[with_length(tile, axis, own)], self._read(tile))
            return block

        return self._sharded(layout, read)

    def picked(self, layout: Layout, rows_of: Callable[[Slot], np.ndarray]) -> Sharded:
        """The shards of `layout`, each with its own rows of the array, in any order."""

        def read(slot: Slot) -> Array:
            if 0 in slot.shape:
                return slot.empty(self.dtype)
            # h5py takes indices in rising order only.
            rising, back = np.unique(rows_of(slot), return_inverse=True)
            return slot.device.put(np.ascontiguousarray(self._read((rising,))[back]))

        return self._sharded(layout, read)

    def _sharded(self, layout: Layout, read: Callable[[Slot], Array]) -> Sharded:
        blocks: list[Array] = []
        # On this thread alone, as netCDF's library requires.
        self.mesh.transport.together(lambda: blocks.extend(map(read, slots(self.mesh, layout))))
        return Sharded(self.mesh, layout, self.dtype, blocks)

    def _pieces(self, box: Tile) -> Iterator[Tile]:
        """Cut on every axis, and where chunks end, so that none is decoded twice."""
        stored = len(self.array.shape)
        # The axes of HDF5's array elements are read whole.
        grain = (*map(self._chunk_length, range(stored)), *self.shape[stored:])
        return cut_up(box, self.dtype.itemsize, _PIECE_BYTES, grain)

    def _chunk_length(self, axis: int) -> int:
        array = self.array
        if hasattr(array, "chunking"):
            chunks = array.chunking()
        elif hasattr(array, "dims") and hasattr(array, "encoding") and array.chunks is None:
            preferred = array.encoding.get("preferred_chunks", {})
            chunks = [preferred.get(dim, 1) for dim in array.dims]
        else:
            chunks = getattr(array, "chunks", None)
        has_length = isinstance(chunks, list | tuple) and axis < len(chunks)
        return max(1, int(np.max(chunks[axis]))) if has_length else 1

    def _read(self, index: tuple[Any, ...]) -> np.ndarray:
        stored = len(self.array.shape)
        part = self.array[index[:stored]]
        part = part[..., *index[stored:]] if index[stored:] else part
        # Dask's own conversion would drop a mask.
        values = np.asanyarray(part.compute() if hasattr(part, "compute") else part)
        if np.ma.is_masked(values) and _library(self.array) == "netCDF4":
            # As in `load`: gaps are NaN, and bare integers have none.
            if self.dtype.kind == "f":
                values = np.ma.filled(values, np.nan)
            elif _GAP_ATTRIBUTES.isdisjoint(self.array.ncattrs()):
                values = np.ma.getdata(values)
        if np.ma.is_masked(values):
            raise TypeError(
                "masked arrays are not supported, and this array on disk has a masked element; "
                "load(path, dataset=...) or array[:].filled(...) gives missing "
                "values a number"
            )
        return np.asarray(values, self.dtype)
