"""Ranks, and each group's first and last value."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from distkit.xarray.variables import along, each_array, latest, next_set, places


def _ranks(data: Any, axis: int, pct: bool) -> Any:
    order = np.argsort(data, axis)
    ordered, own = np.take_along_axis(data, order, axis), places(data, axis)
    starts = (ordered != np.roll(ordered, 1, axis)) | (own == 0)
    middles = (latest(starts, axis) + next_set(np.roll(starts, -1, axis), axis)) / 2 + 1
    is_set = data == data
    ranks = np.where(is_set, np.take_along_axis(middles, np.argsort(order, axis), axis), np.nan)
    return ranks / is_set.sum(axis, keepdims=True) if pct else ranks


def rank(obj: Any, dim: Hashable, *, pct: bool = False, keep_attrs: bool | None = None) -> Any:
    """Each value's rank from 1, or with `pct` its share. Ties get their mean, and NaN stays."""
    result = each_array("rank", obj, dim, lambda array: along(array, dim, _ranks, pct))
    if hasattr(obj, "data_vars"):
        result = result.drop_vars([key for key, array in obj.items() if dim not in array.dims])
    return result.drop_attrs(deep=False) if keep_attrs is False else result


def _end(groups: Any, is_first: bool, skipna: bool | None, keep_attrs: bool | None) -> Any:
    def pick(data: Any, axis: Any) -> Any:
        (axis,) = np.ravel(axis).tolist()
        data = data if is_first else np.flip(data, axis)
        if skipna is False:
            return np.take(data, 0, axis)
        found = np.argmax(data == data, axis, keepdims=True)
        return np.take_along_axis(data, found, axis).squeeze(axis)

    return groups.reduce(pick, keep_attrs=keep_attrs is not False)


def first(groups: Any, skipna: bool | None = None, keep_attrs: bool | None = None) -> Any:
    """The first value of each group of a `groupby` or a `resample`."""
    return _end(groups, True, skipna, keep_attrs)


def last(groups: Any, skipna: bool | None = None, keep_attrs: bool | None = None) -> Any:
    """The last value of each group of a `groupby` or a `resample`."""
    return _end(groups, False, skipna, keep_attrs)
