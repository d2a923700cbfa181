"""From a variable's values to the numbers that are stored, as its `encoding` says."""

from typing import Any

import numpy as np

from distkit.files.extras import needed
from distkit.files.writing import own_tiles

# The keys of an encoding that say what stored numbers mean, and so hold in every format.
_CF_KEYS = {"dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}
_CF_KEYS |= {"units", "calendar", "char_dim_name", "_Encoding"}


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


def require_fit(name: str, variable: Any, stored: np.dtype) -> None:
    """Refuse values of this rank that the stored integers would silently turn into others."""
    encoding = portable(variable.encoding)
    if stored.kind not in "iu" or variable.dtype.kind not in "iuf" or not encoding:
        return
    kind = {"true": "u", "false": "i"}.get(str(encoding.get("_Unsigned")), stored.kind)
    limits = np.iinfo(f"{kind}{stored.itemsize}")
    for _, values in own_tiles(variable.data._data, variable.dtype):
        ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)])
        scaler = library().coding.variables.CFScaleOffsetCoder()
        counts = scaler.encode(library().Variable("end", ends, encoding=encoding)).values.round()
        outside = (n < limits.min or n > limits.max for n in counts.tolist())
        misfits = [end for end, is_outside in zip(ends, outside) if is_outside]
        if not _has_marker(encoding) and np.isnan(values).any():
            misfits.append(np.nan)
        if misfits:
            raise ValueError(
                f"{name!r} has the value {misfits[0]}, which its encoding {encoding} cannot hold; "
                "change that, or store the values as they are with dataset.drop_encoding()"
            )
