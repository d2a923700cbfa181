"""Which attributes of a stored array still hold once its values are replaced."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distkit.errors import warn

# These tie a dataset to others, by references that do not outlive it.
_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST"}
# MATLAB's mark says that the values are the shape of an empty array.
_DROPPED = {*_SCALES, "MATLAB_empty"}
# netCDF's readers compute `stored * scale_factor + add_offset`; here with their neutral values.
_PACKING = {"scale_factor": 1, "add_offset": 0}
# What the stored type stands for, in netCDF, xarray and MATLAB.
_TYPE_NOTES = {"_Unsigned", "dtype", "MATLAB_class", "MATLAB_int_decode"}
# Stored values with a meaning, which must have the dataset's own type.
_MARKERS = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}


def is_packed(attributes: Any) -> bool:
    return any(np.any(attributes.get(name, same) != same) for name, same in _PACKING.items())


def warn_of_packing(path: str, name: str, dtype: np.dtype) -> None:
    """Integers of the stored type are surely packed values, but floats may be either."""
    if dtype.kind == "f":
        warn(
            f"save: '{path}': dataset {name!r} keeps its scale_factor and add_offset, so "
            "netCDF readers will scale the new values; if they are unpacked already, delete those "
            "attributes, or save under another name"
        )


def carried_over(attrs: Mapping[str, Any], old: np.dtype, dtype: np.dtype) -> dict[str, Any]:
    """The attributes of an array of dtype `old` that are true of new values of `dtype`."""
    kept = {name: attrs[name] for name in attrs if name not in _DROPPED}
    if old.name == dtype.name:
        return kept
    markers = {name: kept.pop(name) for name in _MARKERS & kept.keys()}
    if not is_packed(kept) and "_Unsigned" not in kept:
        cast = {name: _converted(value, dtype) for name, value in sorted(markers.items())}
        kept |= {name: value for name, value in cast.items() if value is not None}
    return {name: kept[name] for name in kept if name not in _TYPE_NOTES and name not in _PACKING}


def _converted(marker: Any, dtype: np.dtype) -> np.ndarray | None:
    """`marker` as the values that it marks were converted; None if `dtype` has no such value."""
    marker = np.asarray(marker)
    if marker.dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        cast = marker.astype(dtype)
    fits = np.isinf(cast) == np.isinf(marker) if dtype.kind in "fc" else cast == marker
    return cast if fits.all() else None
