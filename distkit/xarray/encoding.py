"""From a variable's values to the numbers that are stored, as its `encoding` says."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distkit.core.mesh import Mesh
from distkit.engine.tensors import Tensor
from distkit.files.decoding import MARKERS, RANGES, Coding, netcdf_fill
from distkit.files.extras import needed
from distkit.files.writing import host_tiles, own_tiles

# The keys of an encoding that say what stored numbers mean, and so hold in every format.
_CF_KEYS = {"dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}
_CF_KEYS |= {"units", "calendar", "char_dim_name", "_Encoding"}
# distkit's own key: the values that lay outside the valid range in the opened file.
_INVALID, _MOST_INVALID = "invalid_values", 1 << 16


def library() -> Any:
    return needed("xarray", "distkit.xarray")


def portable(encoding: dict[str, Any]) -> dict[str, Any]:
    # With decode_coords="all", links such as `bounds` and `grid_mapping` are kept here too.
    keys = _CF_KEYS.union(library().conventions.CF_RELATED_DATA)
    return {key: value for key, value in encoding.items() if key in keys}


def _has_marker(encoding: dict[str, Any]) -> bool:
    return any(encoding.get(key) is not None for key in ("_FillValue", "missing_value"))


def with_true_sign(encoding: dict[str, Any]) -> dict[str, Any]:
    """xarray writes `_Unsigned` only beside a fill value; without it, 255 would come back as -1."""
    if _has_marker(encoding) or not {"_Unsigned", "dtype"} <= encoding.keys():
        return encoding
    changed, stored = dict(encoding), np.dtype(encoding["dtype"])
    kind = "u" if changed.pop("_Unsigned") == "true" else "i"
    return changed | {
        "dtype": np.dtype(f"{kind}{stored.itemsize}") if stored.kind in "iu" else stored
    }


def encoded(name: str, variable: Any, values: np.ndarray) -> Any:
    """A part of `variable` as it is stored, with the attributes that say how."""
    part = library().Variable(variable.dims, values, variable.attrs, portable(variable.encoding))
    return library().conventions.encode_cf_variable(part, name=name)


def require_fit(name: Any, variable: Any, is_netcdf: bool) -> None:
    """Refuse values of this rank that would silently load as others."""
    for misfits, outside in _doubtful(variable, is_netcdf):
        if misfits.size:
            raise ValueError(
                f"{name!r} has the value {misfits[0]}, which its encoding "
                f"{portable(variable.encoding)} cannot hold; change that, or store the values as "
                "they are with dataset.drop_encoding()"
            )
        if (new := outside[~np.isin(outside, variable.encoding.get(_INVALID, ()))]).size:
            raise ValueError(
                f"{name!r} has the value {new[0]}, which its attributes {_ranges(variable)} would "
                "make netCDF readers take for a gap; delete them, or mark the gaps with where()"
            )


def note_invalid(mesh: Mesh, variable: Any) -> None:
    """What was a gap to netCDF readers in the opened file may be saved as one again."""
    if not _ranges(variable) or variable.dtype.kind not in "iuf":
        return

    def own() -> np.ndarray:
        found = np.empty(0, variable.dtype)
        for _, outside in _doubtful(variable, False):
            found = np.union1d(found, outside)[:_MOST_INVALID]
        return found

    found = np.unique(np.concatenate(mesh.transport.together(own)))
    if found.size:
        variable.encoding[_INVALID] = found[:_MOST_INVALID]


def _ranges(variable: Any) -> dict[str, Any]:
    return {key: variable.attrs[key] for key in RANGES if key in variable.attrs}


def _doubtful(variable: Any, is_netcdf: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each piece of this rank, the values that cannot be encoded, and those out of range."""
    encoding, ranges = portable(variable.encoding), _ranges(variable)
    if variable.dtype.kind not in "iuf" or not (encoding or ranges):
        return
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    unwritten = netcdf_fill(stored) if is_netcdf and stored.kind in "iu" else None
    coding = Coding({k: v for k, v in encoding.items() if v is not None}, stored, unwritten)
    sign = encoding.get("_Unsigned", variable.attrs.get("_Unsigned"))
    valid = Coding(ranges | {"_Unsigned": sign}, stored)
    # Without decoding, the markers are attributes, and the values hold them in the gaps.
    undecoded = Coding(
        {key: variable.attrs[key] for key in MARKERS & variable.attrs.keys()}, stored
    )
    for values in _own_values(variable) if stored.kind in "iuf" else ():
        numbers, misfits = _packed(values, encoding, coding)
        gaps = np.isnan(values) | coding.gaps(numbers) | undecoded.gaps(numbers)
        yield values[misfits], values[valid.gaps(numbers) & ~gaps]


def _own_values(variable: Any) -> Iterator[np.ndarray]:
    if type(variable.data) is Tensor:
        parts = own_tiles(variable.data._data, variable.dtype)
    else:
        parts = host_tiles(variable.values, variable.dtype)
    return (values.reshape(-1) for _, values in parts)


def _packed(
    values: np.ndarray, encoding: dict[str, Any], coding: Coding
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that xarray would store, and which of them would not give the value back."""
    scaler, known = library().coding.variables.CFScaleOffsetCoder(), ~np.isnan(values)
    with np.errstate(all="ignore"):
        counts = scaler.encode(library().Variable("element", values, encoding=encoding)).values
        if coding.stored.kind == "f":
            numbers = counts.astype(coding.stored)
            misfits = np.isinf(numbers) & np.isfinite(values)
        else:
            counts, limits = counts.round(), np.iinfo(coding.counts)
            numbers = counts.astype(coding.counts).view(coding.stored)
            # As a float the largest integer may round up, but the next is a power of two.
            wide = counts.astype(float) if counts.dtype.kind == "f" else counts
            misfits = (wide < limits.min) | (wide >= limits.max + 1)
            misfits |= ~known & (not _has_marker(encoding))
    # Integers have no NaN, so one that equals the marker is meant as a gap.
    if values.dtype.kind == "f" or coding.is_scaled:
        misfits |= known & coding.gaps(numbers)
    return numbers, misfits
