"""netCDF through netCDF4: reading classic files, and writing. netCDF-4 is read as HDF5."""

import contextlib
import os
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from distkit.core.layout.plans import Tile
from distkit.files.access import Access
from distkit.files.attributes import carried_over
from distkit.files.decoding import netcdf_fill
from distkit.files.entries import DEFAULT_DATASET, Entry, member_names
from distkit.files.extras import needed
from distkit.files.formats import hdf5, hdf5_reading, netcdf_classic, netcdf_removing
from distkit.files.reading import Source, choose_dataset
from distkit.files.staging import has_content, require_room
from distkit.files.tiles import TILE_BYTES
from distkit.files.writing import own_tiles, sync

# With one of these attributes, the library rounds whatever is written to the variable.
_ROUNDING = ("least_significant_digit", "_Quantize")
_METADATA_BYTES = 1 << 16  # ample for removing a variable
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


@contextlib.contextmanager
def opened(path: str, mode: str = "r") -> Iterator[Any]:
    """The file, whose variables give and take stored values."""
    file = needed("netCDF4", "netCDF").Dataset(path, mode)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    try:
        yield file
    finally:
        try:
            file.close()
        except RuntimeError:
            # The library has let go of the file. netCDF4 would close it again, and crash.
            type(file)._isopen.__set__(file, 0)
            raise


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
        self.unwritten, self.dims = netcdf_fill(self.dtype), variable.dimensions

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
def members(path: str) -> set[str]:
    """The variables in the file's root, and its groups, whose names end in "/"."""
    if hdf5.is_hdf5_at(path):
        # The library passes over variables of types that it lacks.
        return hdf5_reading.member_names(path)
    if not is_classic(path):
        raise ValueError("a file that is not netCDF is in the way; remove it first")
    with opened(path) as file:
        return set(file.variables)


@damage_reported()
def survey(target: str, dataset: str | None) -> tuple[str, bool]:
    """The variable to write, and whether the file has it."""
    name = DEFAULT_DATASET if dataset is None else "/".join(member_names(dataset))
    if not has_content(target):
        return name, False
    is_classic(target)
    with opened(target) as file:
        variables = _variables(file)
    for other in variables:
        if other != name and posixpath.commonpath([other, name]) in (other, name):
            raise ValueError(f"{name!r} cannot be a variable beside the file's {other!r}")
    return name, name in variables


def write_draft(access: Access, target: str, draft: str, entry: Entry) -> None:
    """Make `draft` the file `target` with `entry` in it; or add that to an earlier draft."""
    base = access.on_rank(0, lambda: draft if has_content(draft) else target)
    if base == target and access.on_rank(0, lambda: hdf5.is_hdf5_at(target)):
        hdf5.keep_writers_out(access, target)
    name = access.on_rank(0, lambda: _start(base, draft, entry))
    write_in_turns(access, draft, [replace(entry, dataset=name)])


@contextlib.contextmanager
def writing(draft: str) -> Iterator[None]:
    """The library hides the system's error, so after a failure the disk is asked again."""
    with damage_reported():
        try:
            yield
        except (OSError, RuntimeError):
            try:
                with contextlib.suppress(FileNotFoundError):
                    require_room(draft, TILE_BYTES)
            finally:
                # The library cannot close such a file, which would keep its room.
                with contextlib.suppress(OSError):
                    os.truncate(draft, 0)
            raise


def _start(base: str, draft: str, entry: Entry) -> str:
    """Make `draft` a copy of the file's bytes, with a variable that is ready for `entry`."""
    name, exists = survey(base, entry.dataset)
    entry = replace(entry, dataset=name)
    if base != draft and has_content(base) and not (exists and is_classic(base)):
        shutil.copyfile(base, draft)
    if exists:
        _replace(base, draft, name, entry)
    else:
        with writing(draft), opened(draft, "a" if has_content(draft) else "w") as file:
            create(file, entry)
    return name


@damage_reported()
def _replace(base: str, draft: str, name: str, entry: Entry) -> None:
    with opened(base) as file:
        old = file[name]
        attrs, old_dims = _attributes(old), old.dimensions
        is_fresh = entry.attrs is not None
        if not is_fresh:
            kept = carried_over(attrs, np.dtype(old.dtype), entry.dtype)
            entry = replace(entry, attrs={k: kept[k] for k in kept if not k.startswith(_ROUNDING)})
        fits = _has_form(old, entry) and not any(key.startswith(_ROUNDING) for key in attrs)
    if is_classic(base):
        with open(base, "rb") as source, open(draft + ".new", "wb") as copy:
            netcdf_classic.copy_without(source, copy, name)
        os.replace(draft + ".new", draft)
    elif fits and netcdf_removing.is_lossless(draft, name):
        # HDF5 never gives back the room of a removed variable, so this one is written over.
        new = {key: value for key, value in (entry.attrs or {}).items() if key != "_FillValue"}
        with writing(draft), opened(draft, "a") as file:
            for key in attrs.keys() - new.keys() - {"_FillValue"}:
                file[name].delncattr(key)
            file[name].setncatts(new if is_fresh else {})
        return
    else:
        require_room(draft, _METADATA_BYTES)
        netcdf_removing.remove(draft, name)
    with writing(draft), opened(draft, "a") as file:
        create(file, entry, old_dims if len(old_dims) == len(entry.shape) else ())


def _attributes(variable: Any) -> dict[str, Any]:
    """Text that is not UTF-8 is given as its bytes."""
    attrs = dict(variable.__dict__)
    for name, value in attrs.items():
        if isinstance(value, str) and "\N{REPLACEMENT CHARACTER}" in value:
            attrs[name] = variable.getncattr(name, encoding="latin-1").encode("latin-1")
    return attrs


def _has_form(old: Any, entry: Entry) -> bool:
    """Whether `entry` agrees with all that netCDF fixes when it makes a variable."""
    fills = [np.ravel(each.get("_FillValue", [])) for each in (old.__dict__, entry.attrs or {})]
    return (
        isinstance(old.datatype, np.dtype)
        and (old.dtype.name, old.shape) == (entry.dtype.name, entry.shape)
        and entry.dims in (None, old.dimensions)
        and not entry.chunks
        and np.array_equal(fills[0], fills[1], equal_nan=True)
    )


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
    @writing(draft)
    def write() -> None:
        with opened(draft, "a") as file:
            for entry in entries:
                variable = file[entry.dataset]
                for tile, values in own_tiles(entry.data, entry.data.dtype):
                    variable[tile or ...] = entry.encode(values)
        sync(draft)

    for rank in range(access.mesh.num_ranks):
        access.on_rank(rank, write)
