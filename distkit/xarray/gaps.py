"""Filling gaps: xarray's methods of the same names need NumPy's arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

import distkit as dk
from distkit.files.extras import needed
from distkit.xarray.variables import along, by_xarray, each_array, latest, next_set, places


def _filled(data: Any, axis: int, find: Any, limit: int | None) -> Any:
    if data.dtype.kind in "biu" or not data.size:
        return data.copy()
    own, source = places(data, axis), find(data == data, axis)
    is_near = (source >= 0) & (source < data.shape[axis])
    if limit is not None:
        is_near &= abs(source - own) <= limit
    return np.take_along_axis(data, np.where(is_near, source, own), axis)


def ffill(obj: Any, dim: Hashable, limit: int | None = None) -> Any:
    """Fill each NaN with the last value before it, if that is at most `limit` steps away."""
    return each_array("ffill", obj, dim, lambda array: along(array, dim, _filled, latest, limit))


def bfill(obj: Any, dim: Hashable, limit: int | None = None) -> Any:
    """Fill each NaN with the next value after it, if that is at most `limit` steps away."""
    return each_array("bfill", obj, dim, lambda array: along(array, dim, _filled, next_set, limit))


def interpolate_na(
    obj: Any,
    dim: Hashable,
    method: str = "linear",
    limit: int | None = None,
    use_coordinate: bool | Hashable = True,
    max_gap: Any = None,
    keep_attrs: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Fill gaps from the values on both sides.

    "linear" and "nearest" have gradients. Other methods and `kwargs` go to xarray's own, shard by
    shard.
    """

    def fill(array: Any) -> Any:
        if array.dtype.kind not in "fc":
            return array.copy()
        coordinate, longest = _coordinate(array, dim, use_coordinate, max_gap)
        if method in ("linear", "nearest") and not kwargs:
            result = along(array, dim, _between, coordinate, method)
        else:
            options = {"method": method, "use_coordinate": use_coordinate, **kwargs}
            what = f"interpolate_na with {options}"
            result = by_xarray(what, array, [dim], lambda a: a.interpolate_na(dim, **options))
        if limit is not None or longest is not None:
            result = result.where(along(array, dim, _is_short, coordinate, limit, longest))
        return result.drop_attrs(deep=False) if keep_attrs is False else result

    return each_array("interpolate_na", obj, dim, fill)


def _coordinate(array: Any, dim: Hashable, name: Any, max_gap: Any) -> tuple[np.ndarray, Any]:
    """The positions along `dim`, and `max_gap`, as numbers. Times count in nanoseconds."""
    if name is False:
        return np.arange(array.sizes[dim], dtype=float), max_gap
    values = array[dim if name is True else name].values
    if values.ndim != 1 or not np.all(values[1:] > values[:-1]):
        raise ValueError(f"interpolate_na: the coordinate of {dim!r} must have one axis, and rise")
    if values.dtype.kind not in "MO":
        return values.astype(float), max_gap
    pandas = needed("pandas", "distkit.xarray")
    steps = (values - values[:1]).astype("timedelta64[ns]")
    return steps.astype(float), None if max_gap is None else pandas.Timedelta(max_gap).value


def _ends(data: Any, axis: int) -> tuple[Any, Any]:
    """The nearest values' places on both sides. Without one, it is the end of the axis."""
    is_set = data == data
    last = data.shape[axis] - 1
    return np.maximum(latest(is_set, axis), 0), np.minimum(next_set(is_set, axis), last)


def _between(data: Any, axis: int, coordinate: np.ndarray, method: str) -> Any:
    low, high = _ends(data, axis)
    x, x0, x1 = (_looked_up(coordinate, at) for at in (places(data, axis), low, high))
    y0, y1 = (np.take_along_axis(data, at, axis) for at in (low, high))
    share = (x - x0) / np.where(x1 == x0, 1, x1 - x0)
    with np.errstate(invalid="ignore"):
        if method == "nearest":
            new = np.where((y0 == y0) & (y1 == y1), np.where(share <= 0.5, y0, y1), np.nan)
        else:
            new = np.where(y0 == y1, y0, y0 + (y1 - y0) * share)
        return np.where(data == data, data, new.astype(data.dtype))


def _is_short(data: Any, axis: int, coordinate: np.ndarray, limit: Any, longest: Any) -> Any:
    """Whether each place has a value, or may be filled."""
    low, high = _ends(data, axis)
    is_short = np.ones_like(data, bool)
    if limit is not None:
        is_short &= places(data, axis) - latest(data == data, axis) <= limit
    if longest is not None:
        is_short &= _looked_up(coordinate, high) - _looked_up(coordinate, low) <= longest
    return is_short


def _looked_up(coordinate: np.ndarray, index: Any) -> Any:
    return coordinate[index] if isinstance(index, np.ndarray) else dk.take(coordinate, index)
