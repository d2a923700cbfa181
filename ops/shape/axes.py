"""Ops that add, drop, stretch or reorder axes. Shards stay where they are."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, with_length
from distkit.engine.storage.blockwise import blockwise, transposed
from distkit.engine.storage.sharded import Slot
from distkit.engine.storage.stream_views import reshaped_stream
from distkit.engine.tape import Takes
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_shape
from distkit.engine.toolkit.broadcasting import broadcast_layout, check_broadcast, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensor, as_tensors, mesh_of
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import fresh, record, record_view
from distkit.engine.toolkit.stages import Picked, ReadOnly
from distkit.engine.toolkit.views import viewed


def _reshape_block(slot: Slot, block: Array) -> Array:
    return block.reshape(slot.shape)


def reblocked(x: Tensor, layout: Layout) -> Tensor:
    """`x` in a `layout` whose blocks hold the same elements, in the same order."""
    data = x._data
    source = data.layout
    if data.is_streamed and layout.split is not None:
        result = reshaped_stream(data, layout)
    else:
        result = blockwise(data.mesh, layout, data.dtype, _reshape_block, data)
    if x._node is None:
        return Tensor(result)
    if source.split is not None:
        return record(result, (x, lambda grad: reblocked(grad, source)))
    return record(result, (x, lambda grad: regrouped(grad, source.shape, None)), takes=Takes.PARTS)


def regrouped(x: Tensor, shape: Shape, axis: int | None) -> Tensor:
    """`x` reshaped block by block; the split axis, of unchanged lengths, becomes `axis`."""
    return reblocked(x, x._data.layout.reshaped(shape, axis))


def permuted(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """`transpose` by a checked order; `x` itself if that changes nothing."""
    if order == tuple(range(len(order))):
        return x
    result = transposed(x._data, order)
    if x._node is None:
        return Tensor(result)
    return record_view(result, x, lambda grad: permuted(grad, inverse(order)))


def _turned(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return viewed(fresh(permuted(x, order), x), x, _turn(x._data.layout.shape, (...,), order))


_turn = planned(Picked)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    """The order that undoes `order`."""
    return tuple(map(order.index, range(len(order))))


@op(view=True, aliases=["permute_dims"])
def transpose(x: Operand, axes: Ints | None = None) -> Tensor:
    """Reorder the axes; reverse them unless `axes` is given."""
    x = as_tensor(x)
    ndim = x.ndim
    order = tuple(range(ndim - 1, -1, -1)) if axes is None else normalize_axis_tuple(axes, ndim)
    if len(order) != ndim:
        raise ValueError(f"transpose: axes={axes} does not name all {ndim} axes")
    return _turned(x, order)


@op(method=True, view=True)
def moveaxis(x: Operand, source: Ints, destination: Ints) -> Tensor:
    """Move the axes `source` to the places `destination`; the others keep their order."""
    x = as_tensor(x)
    # NumPy checks the arguments, and turns an empty array of shape (0, 1, 2, ...) into the order.
    order = np.moveaxis(np.empty(range(x.ndim), bool), source, destination).shape
    return _turned(x, order)


@op(method=True, view=True)
def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    x = as_tensor(x)
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return _turned(x, tuple(order))


@op(method=True, view=True)
def expand_dims(x: Operand, axis: Ints) -> Tensor:
    """Insert axes of length 1 at the places `axis` of the result."""
    x = as_tensor(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new = normalize_axis_tuple(axis, ndim)
    kept = [place for place in range(ndim) if place not in new]
    shape = tuple(1 if place in new else x.shape[kept.index(place)] for place in range(ndim))
    stage = Picked(x.shape, tuple(None if place in new else slice(None) for place in range(ndim)))
    return viewed(regrouped(x, shape, None if x.split is None else kept[x.split]), x, stage)


def with_ndim(x: Tensor, ndim: int) -> Tensor:
    """Another tensor with the value of `x`, and axes of length 1 in front until it has `ndim`."""
    return expand_dims(x, tuple(range(ndim - x.ndim)))


def along_axis(v: Tensor, axis: int, ndim: int) -> Tensor:
    """The vector `v`, shaped to broadcast along `axis` of `ndim` axes."""
    return regrouped(v, with_length((1,) * ndim, axis, len(v)), axis)


@op(method=True, view=True)
def squeeze(x: Operand, axis: Ints | None = None) -> Tensor:
    """Drop axes of length 1. If the split axis is one of them, the result is replicated."""
    x = as_tensor(x)
    ones = [place for place, length in enumerate(x.shape) if length == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(dropped) <= set(ones):
        raise ValueError(f"squeeze: axis={axis} of shape {x.shape} does not have length 1")
    whole = gathered(x) if x.split in dropped else x
    kept = [place for place in range(x.ndim) if place not in dropped]
    shape = tuple(x.shape[place] for place in kept)
    result = regrouped(whole, shape, None if whole.split is None else kept.index(whole.split))
    index = tuple(slice(None) if place in kept else 0 for place in range(x.ndim))
    return viewed(result, x, Picked(x.shape, index))


@op(method=True, view=True)
def broadcast_to(x: Operand, shape: Ints) -> Tensor:
    """Stretch `x` to `shape`, without copying."""
    x, shape = as_tensor(x), checked_shape(shape)
    check_broadcast("broadcast_to", x.shape, shape)
    return _stretched(x, broadcast_layout([x._data.layout], shape, x.mesh.auto_shards))


def _stretched(x: Tensor, layout: Layout) -> Tensor:
    shape = (1,) * (layout.ndim - x.ndim) + x.shape

    def strides(before: Shape) -> Shape:
        padded = (0,) * (len(shape) - len(before)) + before
        return tuple(stride * (length != 1) for length, stride in zip(shape, padded))

    stage = ReadOnly("a broadcast", lambda y: spread(y, layout), strides)
    return viewed(fresh(spread(x, layout), x), x, stage)


@op(view=True)
def broadcast_arrays(*tensors: Operand) -> tuple[Tensor, ...]:
    """The tensors stretched to one shape, each in the layout of the first split one."""
    operands = as_tensors(*tensors)
    layouts = [x._data.layout for x in operands]
    layout = broadcast_layout(layouts, None, mesh_of(operands).auto_shards)
    return tuple(_stretched(x, layout) for x in operands)
