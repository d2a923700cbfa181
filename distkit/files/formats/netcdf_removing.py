"""Taking one variable out of a netCDF-4 file through HDF5, since netCDF's library cannot."""

import posixpath
from typing import Any

from distkit.files.formats.hdf5_opening import damage_reported, opened
from distkit.files.formats.hdf5_reading import BARE_DIMENSION, NOT_A_COORDINATE, is_bare_dimension

_LOSSLESS = {1, 2, 3}  # deflate, shuffle and Fletcher's checksum, which every build can write


def _dataset(file: Any, name: str) -> Any:
    group, own = posixpath.split(name)
    found = file.get(posixpath.join(group, NOT_A_COORDINATE + own), file.get(name))
    if found.file != file or found.is_virtual or found.external:
        raise ValueError(f"{name!r} has its values in another file; save under another name")
    return found


@damage_reported()
def is_lossless(path: str, name: str) -> bool:
    with opened(path, "r") as file:
        creation = _dataset(file, name).id.get_create_plist()
        return {creation.get_filter(i)[0] for i in range(creation.get_nfilters())} <= _LOSSLESS


@damage_reported()
def remove(path: str, name: str) -> None:
    """Remove the variable, and those of its dimensions of fixed length that nothing else needs."""
    with opened(path, "r+") as file:
        dataset, scales = _dataset(file, name), {}
        if dataset.is_scale and dataset.ndim > 1:
            raise ValueError(f"{name!r} also defines a dimension, so it must keep its form")
        if dataset.is_scale:
            bare = _leave_dimension(file, dataset)
            scales[bare.name] = bare
        else:
            for axis in dataset.dims:
                for scale in axis.values():
                    axis.detach_scale(scale)
                    scales[scale.name] = scale
            del file[dataset.name]
        for scale in filter(is_bare_dimension, scales.values()):
            if scale.maxshape != (None,) and not _users(scale) and not _is_implied(scale):
                del file[scale.name]


def _users(scale: Any) -> list[tuple[Any, int]]:
    pairs = scale.attrs.get("REFERENCE_LIST", ())
    return [(scale.file[user], int(axis)) for user, axis in pairs]


def _is_implied(scale: Any) -> bool:
    """Whether a coordinate of several axes has this dimension. It can only name it by number."""
    number = scale.attrs.get("_Netcdf4Dimid")

    def has_it(_: str, item: Any) -> bool | None:
        return number in item.attrs.get("_Netcdf4Coordinates", ()) or None

    return bool(scale.parent.visititems(has_it))


def _leave_dimension(file: Any, coordinate: Any) -> Any:
    """A coordinate is also its dimension, which stays as netCDF's placeholder."""
    name, users, (length,) = coordinate.name, _users(coordinate), coordinate.shape
    number, is_unlimited = coordinate.attrs.get("_Netcdf4Dimid"), coordinate.maxshape == (None,)
    for user, axis in users:
        user.dims[axis].detach_scale(coordinate)
    del file[name]
    size = {"shape": (0,), "maxshape": (None,)} if is_unlimited else {"shape": (length,)}
    bare = file.create_dataset(name, dtype=">f4", track_order=True, **size)
    bare.make_scale(f"{BARE_DIMENSION.decode()}.{bare.size:10}")
    if number is not None:
        bare.attrs["_Netcdf4Dimid"] = number
    for user, axis in users:
        user.dims[axis].attach_scale(bare)
    return bare
