"""Sorting and partitioning. Results have their operand's layout."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.dtypes import INEXACT, known_to_numpy
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.elementwise.functions import imag, real
from distkit.ops.order.lines import rearranged
from distkit.ops.order.merging import line_order, sorted_lines
from distkit.ops.shape.reshaping import axis_or_flat, axis_or_vector

Kind = Literal["quicksort", "mergesort", "heapsort", "stable"]


def _is_stable(kind: Any, order: Any, stable: bool | None) -> bool:
    np.empty(0).sort(kind=kind, order=order, stable=stable)  # for NumPy's errors
    return bool(stable) or (kind or "q")[0].lower() in "ms"


def _turned(x: Tensor) -> Tensor:
    """Values in the opposite order, but for NaN, which stays last. It is its own inverse."""
    return -x if x.dtype.kind in INEXACT else ~x


def _real_keys(x: Tensor) -> list[Tensor]:
    """Keys that order `x` as NumPy does, the one that counts least first."""
    if x.dtype.kind != "c":
        return [x]
    first, second = real(x), imag(x)
    return [second, first, cast(first != first, np.dtype(np.uint8)) * 2 + (second != second)]


def taken(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, in the layout of `order`."""
    return relayout(x.take_along_axis(order, axis), order._data.layout)


def order_by(keys: Sequence[Tensor], axis: int) -> Tensor:
    """The stable order along `axis` by keys of one layout, of which the last counts most."""

    def by(key: Tensor) -> Tensor:
        return rearranged(key, axis, lambda lines: Tensor(line_order(lines._data)))

    first, *others = (part for key in keys for part in _real_keys(key.detach()))
    order = by(first)
    for key in others:
        order = taken(order, by(taken(key, order, axis)), axis)
    return order


def _sorted(x: Tensor, axis: int, stable: bool) -> Tensor:
    if needs_grad(x) or x.dtype.kind == "c":
        return taken(x, order_by([x], axis), axis)
    return rearranged(x, axis, lambda lines: Tensor(sorted_lines(lines._data, stable)))


@op
def sort(
    x: Operand,
    axis: int | None = -1,
    kind: Kind | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """`x` sorted along `axis`, or flattened and sorted. NaNs come last, also if `descending`.

    Shards keep their lengths, however many values are equal. `x.sort()` sorts in place.
    `order` names fields, which no tensor has, so it must be None.
    """
    x, along = axis_or_flat("sort", as_tensor(x, borrow=True), axis)
    stable = _is_stable(kind, order, stable)
    return _turned(_sorted(_turned(x), along, stable)) if descending else _sorted(x, along, stable)


@op(method=True)
def argsort(
    x: Operand,
    axis: int | None = -1,
    kind: Kind | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """The indices that sort `x`. The order is always stable, and so the same on any layout."""
    _is_stable(kind, order, stable)
    x, along = axis_or_vector("argsort", as_tensor(x, borrow=True).detach(), axis)
    return order_by([_turned(x) if descending else x], along)


@op(step=False)
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """The indices that sort by several keys of one shape; the last key counts most."""
    tensors = as_tensors(*(keys[i] for i in range(len(keys))))
    if not tensors:
        raise TypeError("lexsort: need at least one key")
    if len(shapes := {key.shape for key in tensors}) > 1:
        raise ValueError(f"lexsort: all keys need to be the same shape, not {sorted(shapes)}")
    layout = broadcast_layout([key._data.layout for key in tensors])
    along = normalize_axis_index(axis, layout.ndim, "lexsort")
    return order_by([spread(key, layout) for key in tensors], along)


@op
def sort_complex(x: Operand) -> Tensor:
    """`x` sorted along its last axis, as complex numbers."""
    result = sort(x)
    return cast(result, np.sort_complex(np.ones(1, known_to_numpy(result.dtype))).dtype)


def _check_kth(
    name: str, x: Any, kth: Any, axis: int | None, kind: Any, order: Any
) -> tuple[Tensor, int]:
    (x, along), places = axis_or_flat(name, as_tensor(x, borrow=True), axis), np.asarray(kth)
    np.zeros(1).partition(np.zeros_like(places), kind=kind, order=order)  # for NumPy's errors
    length = x.shape[along]
    if x.size and ((places < -length) | (places >= length)).any():
        raise ValueError(f"{name}: kth={kth} is out of bounds for an axis of length {length}")
    return x, along


@op
def partition(
    x: Operand,
    kth: Ints,
    axis: int | None = -1,
    kind: Literal["introselect"] = "introselect",
    order: Any = None,
) -> Tensor:
    """`x` with its `kth` elements in their sorted places, lesser ones before and the rest after.

    The result is wholly sorted: no other order would be the same on every layout.
    """
    return sort(*_check_kth("partition", x, kth, axis, kind, order))


@op(method=True)
def argpartition(
    x: Operand,
    kth: Ints,
    axis: int | None = -1,
    kind: Literal["introselect"] = "introselect",
    order: Any = None,
) -> Tensor:
    """The indices that `partition` `x`. For the few greatest or least, `topk` is quicker."""
    return argsort(*_check_kth("argpartition", x, kth, axis, kind, order))
