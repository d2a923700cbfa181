"""What the stand-ins for xarray's methods share: going through a dataset, and along one axis."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.arrays import to_host
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import relayout
from distkit.files.extras import needed
from distkit.ops.creation import places_along


def xarray() -> Any:
    return needed("xarray", "distkit.xarray")


def whole(data: Any) -> np.ndarray:
    """For what becomes a label or a length, which xarray keeps on every rank."""
    return data.numpy() if type(data) is Tensor else np.asarray(data)


def each_array(name: str, obj: Any, dim: Hashable, fn: Callable[[Any], Any]) -> Any:
    """`fn` of a DataArray, or of each variable of a Dataset that has the dimension."""
    if dim not in obj.dims:
        raise ValueError(f"{name}: there is no dimension {dim!r} among {tuple(obj.dims)}")
    if isinstance(obj, xarray().DataArray):
        return fn(obj)
    return obj.assign({key: fn(array) for key, array in obj.items() if dim in array.dims})


def along(array: Any, dim: Hashable, fn: Callable[..., Any], *args: Any) -> Any:
    """`array` with the data `fn(data, axis, *args)`, in the same layout."""
    data, axis = array.data, array.get_axis_num(dim)
    if type(data) is not Tensor:
        return array.copy(deep=False, data=fn(data, axis, *args))
    # Two re-splits cost less than picking every element from another shard by its index.
    result = fn(with_whole_lines(data, [axis]), axis, *args)
    return array.copy(deep=False, data=relayout(result, data._data.layout))


def places(data: Any, axis: int) -> Any:
    """0, 1, 2, ... along `axis`, ready to broadcast against a tensor or an array."""
    if type(data) is Tensor:
        return places_along(data, axis)
    return np.arange(data.shape[axis]).reshape(-1, *[1] * (data.ndim - axis - 1))


def latest(is_set: Any, axis: int) -> Any:
    """For each place, the last one up to it that is set; -1 if there is none."""
    return np.maximum.accumulate(np.where(is_set, places(is_set, axis), -1), axis)


def next_set(is_set: Any, axis: int) -> Any:
    """For each place, the first one from it on that is set; the length if there is none."""
    return is_set.shape[axis] - 1 - np.flip(latest(np.flip(is_set, axis), axis), axis)


def with_whole_lines(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` split along another axis than `axes`, if it has one."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    if x.split not in axes or not others:
        return x
    return dk.split_data(x, len(x.counts or ()), max(others, key=x.shape.__getitem__))


def by_xarray(what: str, array: Any, dims: Sequence[Hashable], call: Callable[[Any], Any]) -> Any:
    """xarray's own `call` along `dims`, shard by shard, on the host and with no gradient."""
    if type(array.data) is not Tensor:
        return call(array)
    x = with_whole_lines(array.data, array.get_axis_num(dims))
    if x.split is None:
        result = call(array.copy(data=np.asarray(x)))
        return result.copy(data=dk.asarray(result.data, device=x.mesh))
    if (free := array.dims[x.split]) in dims:
        raise ValueError(
            f"{what} needs whole lines, and there is no other dimension to split; use the method "
            "'linear' or 'nearest', or array.copy(data=array.data.numpy())"
        )
    kept = {name: coord for name, coord in array.coords.items() if free not in coord.dims}

    def on_block(block: Any) -> Any:
        return call(xarray().DataArray(to_host(block), kept, array.dims, array.name, array.attrs))

    hollow = array.copy(data=np.broadcast_to(np.zeros((), x.dtype), x.shape))
    model = on_block(hollow.isel({free: slice(1)}).data)
    axis = model.get_axis_num(free)
    data = dk.map_shards(lambda block: on_block(block).data, x, split=axis, per_shard=True)
    own = {
        name: c for name, c in array.coords.items() if name not in kept and not {*dims} & {*c.dims}
    }
    return xarray().DataArray(data, {**model.coords, **own}, model.dims, model.name, model.attrs)
