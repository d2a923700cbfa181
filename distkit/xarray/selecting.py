"""Picking by arrays and by values, where xarray's methods of the same names refuse tensors."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.xarray.variables import whole, xarray


def isel(
    obj: Any,
    indexers: Mapping[Any, Any] | None = None,
    drop: bool = False,
    missing_dims: str = "raise",
    **indexers_kwargs: Any,
) -> Any:
    """`obj.isel`, also by DataArrays that share dimensions, have several, or hold tensors."""
    xr, given = xarray(), {**(indexers or {}), **indexers_kwargs}
    given = {dim: _on_host_if_label(index) for dim, index in given.items()}
    points = {
        dim: index
        for dim, index in given.items()
        if dim in obj.dims and isinstance(index, xr.DataArray | xr.Variable) and index.ndim
        if index.dims != (dim,) and index.dtype != bool
    }
    plain = {dim: index for dim, index in given.items() if dim not in points}
    obj = obj.isel(plain, drop=drop, missing_dims=missing_dims)
    if not points:
        return obj
    keys = {dim: getattr(index, "variable", index) for dim, index in points.items()}
    coords = {
        name: coord.variable
        for index in points.values()
        for name, coord in getattr(index, "coords", {}).items()
    }
    for name, coord in obj.coords.items():
        if name in coords and name in coord.dims and not coord.variable.equals(coords[name]):
            raise IndexError(f"isel: the indexer's coordinate {name!r} is not the object's")
        coords[name] = picked(coord.variable, keys)
    if isinstance(obj, xr.DataArray):
        return xr.DataArray(picked(obj.variable, keys), coords, name=obj.name)
    return xr.Dataset({key: picked(a.variable, keys) for key, a in obj.items()}, coords, obj.attrs)


def _on_host_if_label(index: Any) -> Any:
    """An index of one axis or none only picks labels, which every rank has."""
    if type(index) is Tensor:
        return index.numpy()
    if type(getattr(index, "data", None)) is Tensor and index.ndim < 2:
        return index.copy(data=index.data.numpy())
    return index


def picked(variable: Any, keys: Mapping[Hashable, Any]) -> Any:
    """A Variable, indexed point by point. One of its dimensions that a key has runs along."""
    xr, own = xarray(), {dim: keys[dim] for dim in variable.dims if dim in keys}
    if not own:
        return variable
    dims = [d for dim in variable.dims for d in (own[dim].dims if dim in own else [dim])]
    shared = list(dict.fromkeys(d for key in own.values() for d in key.dims))
    for dim in variable.dims:
        if dim in shared and dim not in own:
            own[dim] = xr.Variable([dim], np.arange(variable.sizes[dim]))
    rest = [dim for dim in variable.dims if dim not in own]
    data = variable.to_base_variable().transpose(*own, *rest).data
    index = [key.to_base_variable().set_dims(shared).data for key in own.values()]
    if type(data) is not Tensor and Tensor in map(type, index):
        if data.dtype.kind in "biufc":
            data = dk.asarray(data)
        else:
            index = list(map(whole, index))  # no tensor holds dates or text
    result = xr.Variable([*shared, *rest], data[tuple(index)], variable.attrs)
    return result.transpose(*dict.fromkeys(dims))


def sel(
    obj: Any,
    indexers: Mapping[Any, Any] | None = None,
    method: str | None = None,
    tolerance: Any = None,
    drop: bool = False,
    **indexers_kwargs: Any,
) -> Any:
    """`obj.sel`, also at points: by DataArrays of labels that share dimensions."""
    found = {}
    for name, labels in {**(indexers or {}), **indexers_kwargs}.items():
        (dim,) = obj[name].dims
        rows = obj[name].copy(data=np.arange(obj.sizes[dim]))
        rows = rows.sel({name: labels}, method, tolerance)
        own = getattr(labels, "coords", {})
        found[dim] = (
            xarray().DataArray(rows.data, own, rows.dims)
            if own or rows.dims != (dim,)
            else rows.data
        )
    return isel(obj, found, drop)


def dropna(
    obj: Any, dim: Hashable, *, how: str = "any", thresh: int | None = None, subset: Any = None
) -> Any:
    """Drop the labels along `dim` with "any" or "all" values missing, or under `thresh` present."""
    if dim not in obj.dims:
        raise ValueError(f"dropna: there is no dimension {dim!r} among {tuple(obj.dims)}")
    if thresh is None and how not in ("any", "all"):
        raise ValueError(f"dropna: how must be 'any' or 'all', not {how!r}")
    is_array = isinstance(obj, xarray().DataArray)
    arrays = [obj] if is_array else [obj[key] for key in (obj if subset is None else subset)]
    count, size = np.zeros(obj.sizes[dim], int), 0
    for array in arrays:
        if dim in array.dims:
            others = [other for other in array.dims if other != dim]
            count += whole(array.count(others).data)
            size += math.prod(array.sizes[other] for other in others)
    least = thresh if thresh is not None else size if how == "any" else 1
    return obj.isel({dim: count >= least})


def where(obj: Any, cond: Any, other: Any = ..., drop: bool = False) -> Any:
    """`obj.where`. With `drop`, the labels at which `cond` never holds go."""
    xr = xarray()
    cond, other = (given(obj) if callable(given) else given for given in (cond, other))
    if drop:
        if not isinstance(cond, xr.DataArray | xr.Dataset):
            raise TypeError(f"where: with drop, cond must be labelled, not {type(cond).__name__}")
        obj, cond = xr.align(obj, cond)
        masks = [cond] if isinstance(cond, xr.DataArray) else list(cond.values())
        kept: dict[Hashable, Any] = {}
        for mask in masks:
            for dim in mask.dims:
                found = whole(mask.any([own for own in mask.dims if own != dim]).data)
                kept[dim] = kept.get(dim, False) | found
        obj, cond = obj.isel(kept), cond.isel(kept)
    return obj.where(cond) if other is ... else obj.where(cond, other)


def _label_of(best: str, obj: Any, dim: Any, skipna: Any, fill_value: Any, keep_attrs: Any) -> Any:
    xr = xarray()
    if isinstance(obj, xr.Dataset):
        return obj.map(lambda array: _label_of(best, array, dim, skipna, fill_value, keep_attrs))
    if dim is None and obj.ndim != 1:
        raise ValueError(f"idx{best}: name one of the dimensions {obj.dims}")
    dim = obj.dims[0] if dim is None else dim
    if dim not in obj.dims or dim not in obj.coords:
        raise KeyError(f"idx{best}: {dim!r} is no dimension with a coordinate")
    skips = skipna or (skipna is None and obj.dtype.kind in "fc")
    is_blank = obj.isnull().all(dim)
    filled = obj.where(~is_blank, 0) if skips else obj
    index = getattr(filled, f"arg{best}")(dim, skipna=skipna, keep_attrs=keep_attrs)
    labels = obj[dim].values
    if type(index.data) is Tensor and labels.dtype.kind in "biufc":
        result = index.copy(data=dk.take(labels, index.data))
    else:
        result = index.copy(data=labels[whole(index.data)])
        is_blank = is_blank.copy(data=whole(is_blank.data))
    if skips:
        result = where(result, ~is_blank, fill_value)
    return result.rename(dim).drop_attrs(deep=False).assign_attrs(index.attrs)


def idxmax(
    obj: Any,
    dim: Hashable | None = None,
    *,
    skipna: bool | None = None,
    fill_value: Any = ...,
    keep_attrs: bool | None = None,
) -> Any:
    """The label of the greatest value. Dates and text come as a NumPy array on every rank."""
    return _label_of("max", obj, dim, skipna, fill_value, keep_attrs)


def idxmin(
    obj: Any,
    dim: Hashable | None = None,
    *,
    skipna: bool | None = None,
    fill_value: Any = ...,
    keep_attrs: bool | None = None,
) -> Any:
    """The label of the least value. Dates and text come as a NumPy array on every rank."""
    return _label_of("min", obj, dim, skipna, fill_value, keep_attrs)
