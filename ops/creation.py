"""New tensors. Each rank makes only its own shards."""

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import known_to_numpy
from distkit.core.layout.choice import chosen_layout, grown
from distkit.core.layout.layouts import Layout, Shape, balanced, replicated
from distkit.core.mesh import Mesh
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Slot, accumulator, compute, copied
from distkit.engine.storage.stream_views import constant_stream
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import (
    DType,
    Ints,
    Operand,
    checked_device,
    checked_dtype,
    checked_shape,
)
from distkit.engine.toolkit.broadcasting import check_broadcast, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.intake import plain_array
from distkit.engine.toolkit.memory_order import copy_of
from distkit.engine.toolkit.operands import as_tensors, cast, lend, mesh_of
from distkit.engine.toolkit.recording import needs_grad, snapshot
from distkit.engine.toolkit.views import as_array
from distkit.ops.shape.axes import along_axis
from distkit.ops.splitting import cut

_UNSET, _ZERO = object(), object()
# Within a call of `distkit.numpy` that gave no `split`: the shape then decides.
choosing: ContextVar[bool] = ContextVar("distkit_chooses_splits", default=False)


def new_layout(op: str, mesh: Mesh, shape: Any, split: int | None) -> Layout:
    """The layout that a `shape` and a `split` argument ask for."""
    shape = checked_shape(shape)
    if split is None and choosing.get():
        return chosen_layout(shape, mesh.num_shards)
    axis = None if split is None else normalize_axis_index(split, len(shape), op)
    return balanced(shape, axis, mesh.num_shards)


@op
def tensor(
    data: Operand, dtype: DType = None, *, split: int | None = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`, with no history; replicated unless `split` names an axis.

    A copy of a tensor keeps its layout unless `split` is given.
    """
    mesh = mesh_of([data])
    if type(data) is Tensor:
        layout = (
            data._data.layout if split is None else new_layout("tensor", mesh, data.shape, split)
        )
        result = copied(relaid(data._data, layout), None if dtype is None else checked_dtype(dtype))
    else:
        # An array is cast shard by shard; a list needs the dtype in order to be read.
        array = plain_array(data, None if isinstance(data, np.ndarray) else dtype)
        layout = new_layout("tensor", mesh, array.shape, split)
        result = cut(mesh, array, layout, array.dtype if dtype is None else dtype)
    return as_array(Tensor(result)).requires_grad_(requires_grad)


def _filled(mesh: Mesh, layout: Layout, dtype: Any, value: Any) -> Tensor:
    """Filled with `value`. For `_ZERO` and `_UNSET`, the allocation is all that is needed."""
    if value is _UNSET or value is _ZERO:
        dtype = checked_dtype(dtype)
        # Replicated values must agree between ranks, even those that were never set.
        blank = Slot.zeros if value is _ZERO or layout.is_replicated else Slot.empty
        return Tensor(compute(mesh, layout, dtype, blank, dtype))
    value = lend(value, mesh, dtype)
    check_broadcast("full", value.shape, layout.shape)
    dtype = value.dtype if dtype is None else checked_dtype(dtype)
    return snapshot(spread(value, layout)).astype(dtype)


def _mesh_for(device: Any, *values: Any) -> Mesh:
    return mesh_of(values) if device is None else checked_device(device)


def _new(
    op: str, shape: Any, value: Any, dtype: Any, split: int | None, grad: bool, device: Any
) -> Tensor:
    mesh = _mesh_for(device, value)
    result = as_array(_filled(mesh, new_layout(op, mesh, shape, split), dtype, value))
    return result.requires_grad_() if grad else result


@op(order="C")
def empty(
    shape: Ints,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """A tensor whose values are not set."""
    return _new("empty", shape, _UNSET, dtype, split, requires_grad, device)


@op(order="C")
def zeros(
    shape: Ints,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """A tensor of zeros."""
    return _new("zeros", shape, _ZERO, dtype, split, requires_grad, device)


@op(order="C")
def ones(
    shape: Ints,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """A tensor of ones."""
    return _new("ones", shape, 1.0, dtype, split, requires_grad, device)


@op(order="C")
def full(
    shape: Ints,
    fill_value: Operand,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """A tensor of `fill_value`, which broadcasts and gives the default dtype."""
    return _new("full", shape, fill_value, dtype, split, requires_grad, device)


def _like(x: Any, value: Any, dtype: Any, shape: Any, grad: bool, device: Any) -> Tensor:
    mesh = _mesh_for(device, x, value)
    x = lend(x, mesh)
    layout = x._data.layout
    if shape is not None and (shape := checked_shape(shape)) != x.shape:
        axis = None if x.split is None or not shape else min(x.split, len(shape) - 1)
        is_kept = axis is not None and shape[axis] == x.shape[x.split]
        layout = (
            layout.reshaped(shape, axis) if is_kept else balanced(shape, axis, layout.num_shards)
        )
        layout = grown(layout, [x._data.layout], mesh.auto_shards)
    dtype = x.dtype if dtype is None else dtype
    if x._data.is_streamed and layout.split is not None and (value is _ZERO or np.isscalar(value)):
        result = Tensor(constant_stream(layout, _filled(mesh, replicated(()), dtype, value)._data))
    else:
        result = _filled(mesh, layout, dtype, value)
    result = as_array(copy_of(result, x))
    return result.requires_grad_() if grad else result


@op(step=False, order="K")
def empty_like(
    x: Operand,
    dtype: DType = None,
    *,
    shape: Ints | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """`empty` in the layout of `x`."""
    return _like(x, _UNSET, dtype, shape, requires_grad, device)


@op(order="K")
def zeros_like(
    x: Operand,
    dtype: DType = None,
    *,
    shape: Ints | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """`zeros` in the layout of `x`. With another `shape`, the same axis is split."""
    return _like(x, _ZERO, dtype, shape, requires_grad, device)


@op(order="K")
def ones_like(
    x: Operand,
    dtype: DType = None,
    *,
    shape: Ints | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """`ones` in the layout of `x`."""
    return _like(x, 1, dtype, shape, requires_grad, device)


@op(order="K")
def full_like(
    x: Operand,
    fill_value: Operand,
    dtype: DType = None,
    *,
    shape: Ints | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """`full` in the layout of `x`."""
    return _like(x, fill_value, dtype, shape, requires_grad, device)


def _sequence(
    op: str,
    shape: Shape,
    split: int | None,
    dtype: Any,
    device: Any,
    values: Callable[[Any, Array], Array],
) -> Tensor:
    """A 1-d tensor whose elements are `values(xp, positions)`."""
    mesh = checked_device(device)

    def kernel(slot: Slot) -> Array:
        return values(slot.xp, _own_positions(slot))

    return Tensor(compute(mesh, new_layout(op, mesh, shape, split), checked_dtype(dtype), kernel))


def _with_value(xp: Any, points: Array, positions: Array, place: int, value: Any) -> Array:
    xp.copyto(points, value, where=positions == place)
    return points


def positions(x: Tensor, axis: int) -> Tensor:
    """The numbers of the rows along `axis`, split as `x` is if that is its split axis."""
    shape, dtype = x.shape[axis : axis + 1], np.dtype(np.intp)
    layout = x._data.layout.reshaped(shape, 0) if x.split == axis else replicated(shape)
    return Tensor(compute(x.mesh, layout, dtype, _own_positions))


def places_along(x: Tensor, axis: int) -> Tensor:
    """`positions`, shaped to broadcast against `x`."""
    return along_axis(positions(x, axis), axis, x.ndim)


def _own_positions(slot: Slot) -> Array:
    return slot.xp.arange(slot.start, slot.start + slot.shape[0])


def _number(value: Any) -> Any:
    if needs_grad(value):
        raise TypeError("arange passes no gradient to its bounds; detach() them, or use linspace")
    if np.ndim(value):
        raise TypeError(
            f"arange: start, stop and step must be numbers, not of shape {np.shape(value)}"
        )
    return value.numpy()[()] if type(value) is Tensor else value


@op
def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """`np.arange`, value for value."""
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if step == 0:
        raise ZeroDivisionError("arange: step is zero")
    if dtype is None:
        dtype = np.result_type(np.intp, *(np.asarray(v).dtype for v in (start, stop, step)))
    if all(isinstance(v, int | np.integer) for v in (start, stop, step)):
        start, stop, step = int(start), int(stop), int(step)
        length = len(range(start, stop, step))
    else:
        steps = (stop - start) / step
        # A step so long that this underflows still leaves the first element.
        is_ahead = stop != start and (stop > start) == (step > 0)
        length = max(math.ceil(steps), int(is_ahead))
    # NumPy rounds the first two elements to the dtype, and steps by their difference.
    head = np.array([start, start + step if length > 1 else start], checked_dtype(dtype))
    head = head.astype(accumulator(head.dtype))
    first, delta = head[0], np.diff(head)[0]

    def values(xp: Any, positions: Array) -> Array:
        points = positions.astype(head.dtype)
        if (first, delta) != (0, 1) or np.signbit(first.real):
            points *= delta
            points += first
        return _with_value(xp, points, positions, 1, head[1])

    return _sequence("arange", (length,), split, dtype, device, values).requires_grad_(
        requires_grad
    )


def _between_numbers(
    start: Any, stop: Any, num: int, endpoint: bool, dtype: Any, split: int | None, device: Any
) -> tuple[Tensor, Any]:
    ends = np.array([start, stop], np.linspace(start, stop, 2).dtype)
    span, intervals = ends[1] - ends[0], max(num - endpoint, 1)
    dtype = ends.dtype if dtype is None else dtype
    last = num - 1 if endpoint and num > 1 else -1

    def values(xp: Any, positions: Array) -> Array:
        points, step = positions.astype(ends.dtype), span / intervals
        if not step:  # it underflows, and would make every element the first
            points /= intervals
        points *= step or span
        points += ends[0]
        points = _with_value(xp, points, positions, last, ends[1])
        return xp.floor(points) if dtype.kind in "iu" else points

    return _sequence("linspace", (num,), split, dtype, device, values), span / intervals


def _between_tensors(
    start: Any, stop: Any, num: int, endpoint: bool, dtype: Any, split: int | None, axis: int
) -> tuple[Tensor, Tensor]:
    """The same arithmetic in ops, which broadcast the ends and give them gradients."""
    ends = as_tensors(start, stop)
    # Python's numbers take the dtype of the other end.
    samples = [
        v if type(v) in (int, float, complex) else np.ones(1, known_to_numpy(x.dtype))
        for v, x in zip((start, stop), ends)
    ]
    work, mesh = np.linspace(samples[0], samples[1], 2).dtype, ends[0].mesh
    first, last = dk.broadcast_arrays(*(cast(x, work) for x in ends))
    axis = normalize_axis_index(axis, first.ndim + 1, "linspace")
    split = None if split is None else normalize_axis_index(split, first.ndim + 1, "linspace")
    if split is not None and split != axis:
        first = dk.split_data(first, batch_axis=split - (split > axis))
    places = arange(num, split=0 if split == axis else None, device=mesh)
    places = along_axis(places, axis, first.ndim + 1)
    span, intervals = last - first, max(num - endpoint, 1)
    steps, step = cast(places, work), span / intervals
    if (step == 0).any():
        offsets = steps / intervals * span.expand_dims(axis)
    else:
        offsets = steps * step.expand_dims(axis)
    points = offsets + first.expand_dims(axis)
    if endpoint and num > 1:
        points = dk.where(places == num - 1, last.expand_dims(axis), points)
    dtype = work if dtype is None else dtype
    return cast(dk.floor(points) if dtype.kind in "iu" else points, dtype), step


@op
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    *,
    retstep: bool = False,
    axis: int = 0,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Any:
    """`np.linspace`, value for value. Ends that are tensors broadcast, and get gradients."""
    num, endpoint = operator.index(num), bool(endpoint)
    dtype = None if dtype is None else checked_dtype(dtype)
    if num < 0:
        raise ValueError(f"linspace: num={num} must not be negative")
    if all(map(np.isscalar, (start, stop))):
        normalize_axis_index(axis, 1, "linspace")
        points, step = _between_numbers(start, stop, num, endpoint, dtype, split, device)
    else:
        with _mesh_for(device, start, stop):
            points, step = _between_tensors(start, stop, num, endpoint, dtype, split, axis)
    points = points.requires_grad_() if requires_grad and not points.requires_grad else points
    return (points, step if num > endpoint else math.nan) if retstep else points


@op
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DType = None,
    *,
    axis: int = 0,
    split: int | None = None,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    with mesh_of([start, stop, base]):
        if np.ndim(base):
            start, stop, base = dk.broadcast_arrays(start, stop, base)
            base = base.expand_dims(axis)
        powers = base ** linspace(start, stop, num, endpoint, axis=axis, split=split)
    return powers if dtype is None else powers.astype(dtype)
