"""Sliding windows, which are strided views, and their adjoint, overlap-add."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import (
    Layout,
    Shape,
    balanced,
    replicated,
    split_layout,
    with_length,
)
from distkit.core.layout.plans import copy_plan
from distkit.core.layout.spans import spans_within, window_spans
from distkit.engine.kernels.window import Window
from distkit.engine.storage.blockwise import later, made
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Sharded, Slot, accumulator, compute
from distkit.engine.storage.stream_views import stream_view
from distkit.engine.tape import Takes
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, integers
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import move, relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import gradient_form, record
from distkit.engine.toolkit.stages import ReadOnly
from distkit.engine.toolkit.views import viewed
from distkit.ops.shape.axes import inverse, permuted, transpose
from distkit.ops.windows.strided import under_windows, windows_of
from distkit.ops.windows.sums import overlap_add

Windows = tuple[Window, ...]  # along distinct axes


def _window(op: str, shape: Shape, axis: Any, size: Any, step: Any) -> Window:
    axis = normalize_axis_index(axis, len(shape), op)
    size, step, length = operator.index(size), operator.index(step), shape[axis]
    if size < 1 or step < 1:
        raise ValueError(f"{op}: size={size} and step={step} must both be at least 1")
    if size > length:
        raise ValueError(
            f"{op}: size={size} exceeds length {length} of axis {axis}; "
            "shrink the window or pad the input"
        )
    # Any longer step also gives one window, and might overflow a stride.
    return Window(axis, size, min(step, length))


def _windowed_shape(shape: Shape, windows: Windows) -> Shape:
    for window in windows:
        shape = with_length(shape, window.axis, window.fitting(shape[window.axis]))
    return (*shape, *(window.size for window in windows))


def _view(slot: Slot, block: Array, windows: Windows) -> Array:
    return windows_of(slot.xp, block, slot.shape, windows)


def _streamed(data: Sharded, layout: Layout, windows: Windows) -> Sharded:

    def view(slot: Slot, values: Array, shape: Shape) -> Array:
        return windows_of(slot.xp, values, shape, windows)

    return stream_view(data, layout, lambda tile: under_windows(tile, windows), view, overlaps=True)


def _viewed(x: Tensor, layout: Layout, windows: Windows) -> Tensor:
    """The windows, in `layout`, of a tensor whose shards have all the rows under them."""
    data = x._data
    source, dtype = data.layout, data.dtype
    if data.is_streamed:
        result = _streamed(data, layout, windows)
    else:
        result = compute(data.mesh, layout, dtype, _view, data, windows)
    edge = x, lambda grad: _overlap_added(grad, source, dtype, windows)
    return record(result, edge, takes=Takes.UNEXPANDED)


def _add_overlaps(slot: Slot, values: Any, windows: Windows) -> Array:
    return overlap_add(slot.device, Formula.of(values), slot.shape, windows)


def _overlap_added(x: Tensor, layout: Layout, dtype: np.dtype, windows: Windows) -> Tensor:
    """The adjoint of `_viewed`. Terms give terms."""
    own, own_dtype = x._data.layout, x._data.dtype
    form = gradient_form(layout, dtype, own)
    result = later(x.mesh, *form, _add_overlaps, x._data, windows, takes_parts=True)
    result = result if form[0].is_terms else made(result)
    windowed = replicated(own.shape) if own.is_terms else own
    return record(result, (x, lambda grad: _viewed(cast(grad, own_dtype), windowed, windows)))


@planned
def _reach(windowed: Layout, shape: Shape, windows: Windows) -> Layout:
    """The layout, of `shape`, in which each shard has just the rows under its windows."""
    for axis, size, step in windows:
        if axis == windowed.split:
            return split_layout(shape, axis, window_spans(windowed.spans, size, step))
    return windowed.reshaped(shape, windowed.split)


@planned
def _windowed_layout(source: Layout, windows: Windows) -> Layout:
    """Each window belongs to the shard of its first element."""
    shape = _windowed_shape(source.shape, windows)
    for axis, _, step in windows:
        if axis == source.split:
            starts = range(0, shape[axis] * step, step)
            return split_layout(shape, axis, spans_within(source.spans, starts))
    return source.reshaped(shape, source.split)


def _slide(x: Tensor, windows: Windows) -> Tensor:
    """`windows` of `x`, with their own axes last."""
    layout = _windowed_layout(x._data.layout, windows)
    return _viewed(relayout(x, _reach(layout, x.shape, windows)), layout, windows)


def _slid_view(x: Tensor, windows: Windows) -> Tensor:
    def strides(before: Shape) -> Shape:
        steps = {window.axis: window.step for window in windows}
        apart = (stride * steps.get(axis, 1) for axis, stride in enumerate(before))
        return (*apart, *(before[window.axis] for window in windows))

    stage = ReadOnly("a tensor of windows", lambda y: _slide(y, windows), strides)
    return viewed(_slide(x, windows), x, stage)


def _windows_first(ndim: int, axis: int) -> tuple[int, ...]:
    """From `_slide`'s order of axes to `unfold`'s."""
    return (axis, *range(axis), ndim, *range(axis + 1, ndim))


@op(method=True, view=True)
def unfold(x: Operand, axis: int, size: int, step: int = 1) -> Tensor:
    """Sliding windows along `axis`, with **the windows first**, as a new batch axis.

    The shape is `(W, *shape[:axis], size, *shape[axis + 1:])`, with
    `W = (shape[axis] - size) // step + 1`. For NumPy's and PyTorch's layout, window axis last, use
    `sliding_window_view`. Windows are views. Along the split axis each shard fetches the rows
    that its windows lack, and the result is split along axis 0.

    >>> unfold(np.arange(7), 0, size=3, step=2).tolist()
    [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    """
    x = as_tensor(x)
    window = _window("unfold", x.shape, axis, size, step)
    return transpose(_slid_view(x, (window,)), _windows_first(x.ndim, window.axis))


@op(method=True, numpy=["lib.stride_tricks.sliding_window_view"], view=True)
def sliding_window_view(
    x: Operand, window_shape: Ints, axis: Ints | None = None, *, step: Ints = 1
) -> Tensor:
    """Sliding windows with **the window axes last**, as in NumPy and `torch.Tensor.unfold`.

    `unfold` puts the windows first instead. `step` is an int, or one per window axis. Windows are
    views, and each belongs to the shard of its first element.
    """
    op, x = "sliding_window_view", as_tensor(x)
    sizes = integers(window_shape)
    steps = tuple(step) if isinstance(step, Iterable) else (step,) * len(sizes)
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    if not len(sizes) == len(steps) == len(axes):
        raise ValueError(
            f"{op}: window_shape={sizes} and step={steps} need an entry for each of the axes "
            f"{tuple(axes)}"
        )
    shape = x.shape
    groups: list[list[Window]] = [[]]
    for given in zip(axes, sizes, steps):
        window = _window(op, shape, *given)
        shape = with_length(shape, window.axis, window.fitting(shape[window.axis]))
        if any(earlier.axis == window.axis for earlier in groups[-1]):
            groups.append([])
        groups[-1].append(window)
    for windows in groups:
        x = _slid_view(x, tuple(windows))
    return x


@op(method=True)
def fold(windows: Operand, axis: int, length: int, step: int = 1) -> Tensor:
    """Overlap-add, the adjoint of `unfold`: `axis` of the result has `length` elements.

    Split windows give a result that is balanced along `axis`.

    >>> fold(np.ones((3, 3)), 0, length=7, step=2).tolist()
    [1.0, 1.0, 2.0, 1.0, 2.0, 1.0, 1.0]
    """
    x = as_tensor(windows)
    if x.ndim < 2:
        raise ValueError(f"fold: windows need at least 2 axes, not shape {x.shape}")
    axis = normalize_axis_index(axis, x.ndim - 1, "fold")
    shape = with_length(x.shape[1:], axis, operator.index(length))
    window = _window("fold", shape, axis, x.shape[axis + 1], step)
    if window.fitting(length) != len(x):
        raise ValueError(
            f"fold: length={length} holds {window.fitting(length)} windows of size {window.size} "
            f"at step {step}, not {len(x)}, which cover {(len(x) - 1) * step + window.size}"
        )
    count = x._data.layout.num_shards
    if x.split == axis + 1:
        x = relayout(x, balanced(x.shape, 0, count))
    x = permuted(x, inverse(_windows_first(len(shape), axis)))
    reach = _reach(x._data.layout, shape, (window,))
    added = _overlap_added(x, reach, accumulator(x.dtype), (window,))
    if reach.split != axis:
        return cast(added, x.dtype)
    plan = copy_plan(reach, balanced(shape, axis, count))
    return cast(move(plan._replace(adds=reach.spans.overlap), [added]), x.dtype)
