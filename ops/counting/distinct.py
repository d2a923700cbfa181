"""`unique`. Shards drop their own repeats first, so a few labels in much data cost few bytes."""

import math
from itertools import compress
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import FLOATS, INEXACT
from distkit.core.devices.keys import key_dtype, keys_of
from distkit.engine.storage.letters import layout_of_finds
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.broadcasting import spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import rebalanced, relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import frozen, needs_grad, record
from distkit.ops.counting.tallies import tally
from distkit.ops.creation import places_along
from distkit.ops.elementwise.functions import select
from distkit.ops.elementwise.ufuncs import isnan
from distkit.ops.order.blocks import comparable, sorted_block
from distkit.ops.order.lines import dealt, gathered_if_small, pooled
from distkit.ops.order.searching import searchsorted
from distkit.ops.order.sorting import sort
from distkit.ops.reductions.scans import shifted
from distkit.ops.reductions.scattering import added_at, combined_at
from distkit.ops.shape.axes import along_axis
from distkit.ops.shape.joining import concat
from distkit.ops.shape.padding import pad


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _own_numbers(slot: Slot, block: Array) -> Array:
    """A kernel: the block's distinct values, without NaN."""
    run = sorted_block(slot, block.reshape(-1))
    is_new, keys = run == run, comparable(slot, run)
    is_new[1:] &= keys[1:] != keys[:-1]
    return run[is_new]


def _numbers(x: Tensor) -> Tensor:
    """The distinct values in order, without NaN."""
    mesh, blocks = x.mesh, per_block(x.mesh, x._data.layout, _own_numbers, x._data)
    layout = layout_of_finds(mesh, x._data.layout, list(map(len, blocks)))
    offers = Tensor(Sharded(mesh, layout, x.dtype, blocks))
    if x.split is None:
        return offers
    offers = sort(gathered_if_small(offers))
    keys = _keys(offers) if x.dtype.kind in FLOATS else offers
    return offers[(keys != shifted(keys, 0, 1, 0)) | (places_along(offers, 0) == 0)]


def _keys(x: Tensor) -> Tensor:
    """A GPU would take float32 subnormals for equal, but not their keys."""

    def kernel(slot: Slot, block: Array) -> Array:
        return keys_of(slot.xp, block)

    return Tensor(compute(x.mesh, x._data.layout, key_dtype(x.dtype), kernel, x._data))


def distinct(x: Tensor, equal_nan: bool = True) -> tuple[Tensor, int]:
    """The distinct values, and how many of them, at the end, are NaN."""
    values, nans = _numbers(x), int(isnan(x).sum()) if x.dtype.kind in INEXACT else 0
    if nans:
        found = x[isnan(x)]
        found = sort(found)[:1] if equal_nan and x.dtype.kind == "c" else found
        nans = 1 if equal_nan else nans
        values = concat([values, found[:nans]])
    return dealt(values), nans


def _labels(x: Tensor, values: Tensor, nans: int) -> Tensor:
    """The place of each element among `values`. Several NaNs stand there in the order of `x`."""
    first = len(values) - nans
    labels = searchsorted(values[:first], x)
    if not nans:
        return labels
    turns = 0 if nans == 1 else isnan(x).cumsum().reshape(x.shape) - 1
    return select(isnan(x), first + turns, labels)


def _flat_places(x: Tensor) -> Tensor:
    places = as_tensor(0, x.mesh)
    for axis, length in enumerate(x.shape):
        places = places * length + places_along(x, axis)
    return spread(places, x._data.layout)


def _is_same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (isnan(a) & isnan(b))


def _describe(x: Tensor, equal_nan: bool, wanted: tuple[bool, bool, bool]) -> list[Tensor]:
    """The distinct values, and as `wanted` their first places, the inverse and their counts."""
    values, nans = distinct(x, equal_nan)
    if not any(wanted):
        return [values]
    if wanted == (False, False, True) and values.split is not None and x.dtype.kind != "c":
        # Counts need no order, and a long table is searched much faster for sorted values.
        x = pooled(x, tuple(range(x.ndim)))
        x = Tensor(compute(x.mesh, x._data.layout, x.dtype, sorted_block, x._data))
    labels, layout, found = _labels(x, values, nans), values._data.layout, [values]
    if wanted[0]:
        places = _flat_places(x)
        if nans == 1 and x.dtype.kind == "c":  # one kind of NaN stands for all, and gives its place
            is_kept = _is_same(x.real, values[-1].real) & _is_same(x.imag, values[-1].imag)
            places = select(isnan(x) & ~is_kept, x.size, places)
        found.append(combined_at("minimum", layout, [labels], places))
    if wanted[1]:
        found.append(labels)
    if wanted[2]:
        one = as_tensor(1, x.mesh)
        is_small = values.split is None
        found.append(tally(labels, len(values)) if is_small else added_at(layout, [labels], one))
    return found


def _ranks(x: Tensor) -> tuple[Tensor, int]:
    """The place of each element among the distinct values, and how many those are."""
    values, nans = distinct(x)
    return _labels(x, values, nans), len(values)


def _row_ranks(digits: Tensor, base: int) -> tuple[Tensor, int]:
    """`_ranks` of the rows of a matrix of integers below `base`.

    Each round reads neighbouring columns as the digits of one number, and ranks those numbers.
    """
    while digits.shape[1] > 1:
        group = min(max(63 // base.bit_length(), 2), digits.shape[1])
        digits = pad(digits, ((0, 0), (0, -digits.shape[1] % group)))
        powers = [base**place for place in reversed(range(group))]
        digits, base = _ranks((digits.reshape(len(digits), -1, group) * powers).sum(-1))
    return digits[:, 0], base


def _row_codes(rows: Tensor) -> Tensor:
    """Integers that are ordered, and equal, as the rows of a matrix are."""
    codes = spread(as_tensor(0, rows.mesh), rows[:, :0].sum(1)._data.layout)
    # The first columns often tell all rows apart, so they are taken in growing batches.
    start, seen = 0, 1
    while start < rows.shape[1] and seen < len(rows):
        labels, count = _ranks(rows[:, start : 8 * start + 1])
        codes, seen = _row_ranks(concat([codes[:, None], labels], 1), max(seen, count))
        start = 8 * start + 1
    if seen >= len(rows):
        return codes
    # A row that holds a NaN equals no other.
    return codes * len(rows) + select(isnan(rows).any(1), places_along(codes, 0), 0)


def _describe_slices(x: Tensor, axis: int, wanted: tuple[bool, bool, bool]) -> list[Tensor]:
    front = x.moveaxis(axis, 0)
    if front.split:
        front = rebalanced(front, 0)
    rows = front.reshape(len(front), math.prod(front.shape[1:]))
    _, first, *rest = _describe(_row_codes(rows), True, (True, *wanted[1:]))
    return [dealt(front[first].moveaxis(0, axis), axis), *[first] * wanted[0], *rest]


def _with_gradient(
    x: Tensor, values: Tensor, inverse: Tensor, counts: Tensor, axis: int | None
) -> Tensor:
    """Equal elements share their value's gradient, as those that tie for `max` do."""
    layout = x._data.layout
    ties = counts if axis is None else along_axis(counts, axis, x.ndim)
    inverse, ties = frozen(inverse), frozen(ties)

    def vjp(grad: Tensor) -> Tensor:
        return relayout(cast(grad / ties, grad.dtype).take(inverse, axis or 0), layout)

    return record(values._data, (x, vjp))


@op
def unique(
    x: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices along `axis`, always in order.

    Up to 65,536 elements are replicated, and more are split. The inverse is laid out as `x`.
    Equal elements share their value's gradient.
    """
    x = as_tensor(x, borrow=True)
    asked, is_tracked = (return_index, return_inverse, return_counts), needs_grad(x)
    wanted = (
        bool(return_index),
        is_tracked or bool(return_inverse),
        is_tracked or bool(return_counts),
    )
    along = None if axis is None else normalize_axis_index(axis, x.ndim, "unique")
    if along is None or x.ndim == 1:
        values, *others = _describe(x.detach(), equal_nan, wanted)
    else:
        values, *others = _describe_slices(x.detach(), along, wanted)
    if is_tracked:
        values = _with_gradient(x, values, others[-2], others[-1], along)
    kept = compress(others, compress(asked, wanted))
    return (values, *kept) if any(asked) else values


@op
def unique_values(x: Operand) -> Tensor:
    """The Array API's `unique`, in which each NaN is distinct."""
    values: Tensor = unique(x, equal_nan=False)
    return values


@op
def unique_counts(x: Operand) -> UniqueCounts:
    """The distinct `values` and their `counts`."""
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


@op
def unique_inverse(x: Operand) -> UniqueInverse:
    """The distinct `values`, and the `inverse_indices` that make `x` from them."""
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


@op
def unique_all(x: Operand) -> UniqueAll:
    """The distinct `values`, their first `indices`, the `inverse_indices` and the `counts`."""
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))
