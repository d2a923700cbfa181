"""netCDF through netCDF4: reading classic files, and writing. netCDF-4 is read as HDF5."""

import contextlib
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from distkit.files.access import Access
from distkit.files.attributes import carried_over, is_packed, warn_of_packing
from distkit.files.entries import DEFAULT_DATASET, Entry, member_names
from distkit.files.extras import needed
from distkit.files.formats import hdf5, hdf5_reading, netcdf_classic
from distkit.files.reading import Source, choose_dataset
from distkit.files.staging import has_content, sync
from distkit.files.tiles import full_tile, tiles
from distkit.files.writing import own_tiles
from distkit.layout.plans import Tile

# With one of these attributes, the library rounds whatever is written to the variable.
_ROUNDING = ("least_significant_digit", "_Quantize")
_CLASSIC_TYPES = ("int8", "int16", "int32", "float32", "float64")


@contextlib.contextmanager
def damage_reported() -> Iterator[None]:
    """The library's own errors have negative numbers, or none."""
    try:
        yield
    except (OSError, RuntimeError, AttributeError, LookupError, TypeError, OverflowError) as error:
        number = getattr(error, "errno", None)
        if isinstance(number, int) and number > 0:
            raise
        # xarray reports a missing group with its text in the number's place.
        reason = number if isinstance(number, str) else getattr(error, "strerror", None) or error
        raise ValueError(f"netCDF cannot use the file: {reason}") from None


def opened(path: str, mode: str = "r", **options: Any) -> Any:
    """The file, whose variables give and take stored values."""
    file = needed("netCDF4", "netCDF").Dataset(path, mode, **options)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _variables(group: Any) -> dict[str, Any]:
    found = dict(group.variables)
    for name, inner in group.groups.items():
        found |= {f"{name}/{path}": variable for path, variable in _variables(inner).items()}
    return found


def _only_variable(variables: dict[str, Any]) -> str:
    """The name of the one variable that is not a coordinate."""
    data = [name for name, each in variables.items() if each.dimensions != (each.name,)]
    return choose_dataset(data if len(data) == 1 else list(variables), None)


class ClassicSource(Source):
    def __init__(self, variable: Any) -> None:
        self.variable, self.attrs = variable, variable.__dict__
        self.stored_shape, self.dtype = variable.shape, variable.dtype

    @damage_reported()
    def read(self, tile: Tile, out: np.ndarray) -> None:
        out[...] = self.variable[tile or ...]


@damage_reported()
def open_classic(file: IO[bytes], dataset: str | None, held: contextlib.ExitStack) -> Source:
    netcdf_classic.require_whole(file)
    variables = _variables(held.enter_context(opened(file.name)))
    if dataset is None:
        return ClassicSource(variables[_only_variable(variables)])
    return ClassicSource(variables[choose_dataset(list(variables), dataset.lstrip("/"))])


def is_classic(path: str) -> bool:
    """Whether there is a classic file at `path`. A truncated one is an error."""
    if not has_content(path):
        return False
    with open(path, "rb") as file:
        if found := file.read(4) in netcdf_classic.MAGIC:
            netcdf_classic.require_whole(file)
        return found


@damage_reported()
def survey(target: str, dataset: str | None) -> tuple[str, bool]:
    """The variable to write, and whether the file has it."""
    name = None if dataset is None else "/".join(member_names(dataset))
    if not has_content(target):
        return name or DEFAULT_DATASET, False
    is_classic(target)
    with opened(target) as file:
        variables = _variables(file)
        name = name or (_only_variable(variables) if variables else DEFAULT_DATASET)
    for other in variables:
        if other != name and posixpath.commonpath([other, name]) in (other, name):
            raise ValueError(f"{name!r} cannot be a variable beside the file's {other!r}")
    return name, name in variables


def write_draft(access: Access, target: str, draft: str, entry: Entry) -> None:
    """Make `draft` the file `target` with `entry` in it; or add that to an earlier draft."""
    base = access.on_rank(0, lambda: draft if has_content(draft) else target)
    if base == target and access.on_rank(0, lambda: hdf5.is_hdf5_at(target)):
        hdf5.keep_writers_out(access, target)
    name, keeps_packing = access.on_rank(0, lambda: _start(base, draft, entry))
    if keeps_packing:
        warn_of_packing(access.path, name, entry.dtype)
    write_in_turns(access, draft, [replace(entry, dataset=name)])


@damage_reported()
def _start(base: str, draft: str, entry: Entry) -> tuple[str, bool]:
    name, exists = survey(base, entry.dataset)
    entry, kept, old_dims = replace(entry, dataset=name), {}, ()
    if exists:
        # netCDF cannot delete a variable, so the file is written anew without it.
        with opened(base) as old, opened(draft + ".new", "w", format=old.data_model) as new:
            _require_all_seen(base, old)
            old_dims = old[name].dimensions
            if entry.attrs is None:
                kept = carried_over(old[name].__dict__, np.dtype(old[name].dtype), entry.dtype)
                kept = {key: kept[key] for key in kept if not key.startswith(_ROUNDING)}
                entry = replace(entry, attrs=kept)
            _copy_group(old, new, old[name])
        shutil.move(draft + ".new", draft)
    elif base != draft and has_content(base):
        shutil.copyfile(base, draft)
    with opened(draft, "a" if has_content(draft) else "w") as file:
        create(file, entry, old_dims if len(old_dims) == len(entry.shape) else ())
    return name, is_packed(kept)


def _cannot_copy(name: str) -> ValueError:
    return ValueError(
        f"a variable cannot be replaced beside {name!r}, which has a user-defined type; "
        "save under a new name, or to another file"
    )


def _require_all_seen(path: str, file: Any) -> None:
    """The library passes over variables of types that it lacks, so a copy would lose them."""
    if file.disk_format == "HDF5":
        for name in sorted(hdf5_reading.variable_names(path) - _variables(file).keys()):
            raise _cannot_copy(name)


def _copy_group(old: Any, new: Any, dropped: Any) -> None:
    """Copy all but the variable `dropped`, and those of its dimensions that nothing else needs."""
    new.setncatts(old.__dict__)
    used = {dim for v in _variables(old).values() if v is not dropped for dim in v.dimensions}
    for name, dim in old.dimensions.items():
        if name in used or name not in dropped.dimensions or dim.isunlimited():
            new.createDimension(name, None if dim.isunlimited() else len(dim))
    for variable in old.variables.values():
        if variable is not dropped:
            _copy_variable(variable, new)
    for name, group in old.groups.items():
        _copy_group(group, new.createGroup(name), dropped)


def _copy_variable(old: Any, group: Any) -> None:
    if old.dtype is not str and not isinstance(old.datatype, np.dtype):
        raise _cannot_copy(old.name)
    attrs, filters = dict(old.__dict__), old.filters() or {}
    chunks = old.chunking() if isinstance(old.chunking(), list) else None
    options = {
        key: filters[key] for key in ("complevel", "shuffle", "fletcher32") if key in filters
    }
    options["compression"] = next((k for k in ("zlib", "zstd", "bzip2") if filters.get(k)), None)
    options |= {"chunksizes": chunks, "fill_value": attrs.pop("_FillValue", None)}
    new = group.createVariable(old.name, old.dtype, old.dimensions, endian=old.endian(), **options)
    new.setncatts(attrs)
    new.set_auto_maskandscale(False)
    new.set_auto_chartostring(False)
    grain = tuple(chunks) if chunks else None
    for tile in tiles(full_tile(old.shape), np.dtype(old.dtype).itemsize or 64, grain):
        new[tile or ...] = old[tile or ...]


def create(file: Any, entry: Entry, old_dims: tuple[str, ...] = ()) -> None:
    """Define the variable, and those of its groups and dimensions that the file lacks."""
    has_all_types = file.data_model in ("NETCDF4", "NETCDF3_64BIT_DATA")
    if not has_all_types and entry.dtype.name not in _CLASSIC_TYPES:
        raise ValueError(
            f"a classic netCDF file has no {entry.dtype.name}; convert it with astype to one of "
            f"{', '.join(_CLASSIC_TYPES)}, or save to a new file"
        )
    parent, name = posixpath.split(entry.dataset or "")
    group, dims = file.createGroup(parent) if parent else file, []
    for axis, length in enumerate(entry.shape):
        choices = [*old_dims[axis : axis + 1], f"dim_{axis}", f"{name}_dim_{axis}"]
        dims.append(_dimension(group, [entry.dims[axis]] if entry.dims else choices, length))
    attrs, options = dict(entry.attrs or {}), dict(entry.compression)
    if entry.shape and 0 not in entry.shape and (entry.chunks or options):
        options["chunksizes"] = tuple(map(min, entry.chunk_shape(), entry.shape))
    marker = attrs.pop("_FillValue", None)
    group.createVariable(name, entry.dtype, dims, fill_value=marker, **options).setncatts(attrs)


def _dimension(group: Any, choices: list[str], length: int) -> str:
    """The first of these names that has, or can be given, `length`."""
    for name in choices:
        owner = group
        while owner is not None and name not in owner.dimensions:
            owner = owner.parent
        if owner is None:
            group.createDimension(name, length)
            return name
        found = owner.dimensions[name]
        if len(found) == length or (found.isunlimited() and not len(found)):
            return name
    raise ValueError(f"the dimension {name!r} has length {len(found)} in the file, not {length}")


def write_in_turns(access: Access, draft: str, entries: list[Entry]) -> None:
    @damage_reported()
    def write() -> None:
        with opened(draft, "a") as file:
            for entry in entries:
                variable = file[entry.dataset]
                for tile, values in own_tiles(entry.data, entry.data.dtype):
                    variable[tile or ...] = entry.encode(values)
        sync(draft)

    for rank in range(access.mesh.num_ranks):
        access.on_rank(rank, write)
