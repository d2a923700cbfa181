"""`unique`. Shards drop their own repeats first, so a few labels in much data cost few bytes."""

import math
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from distkit.devices.base import Array
from distkit.layout.layouts import replicated, split_layout
from distkit.layout.spans import spans_of
from distkit.ops.core.arguments import Operand
from distkit.ops.core.broadcasting import spread
from distkit.ops.core.declaration import op
from distkit.ops.core.movement import rebalanced
from distkit.ops.core.operands import as_tensor
from distkit.ops.counting.tallies import tally
from distkit.ops.elementwise.functions import select
from distkit.ops.elementwise.ufuncs import isnan
from distkit.ops.order.blocks import sorted_block
from distkit.ops.order.lines import dealt
from distkit.ops.order.searching import searchsorted
from distkit.ops.order.sorting import sort
from distkit.ops.reductions.scans import places_along, shifted
from distkit.ops.reductions.scattering import added_at, combined_at
from distkit.ops.shape.joining import concat
from distkit.storage.sharded import Sharded, Slot, per_block
from distkit.tensors import Tensor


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
    is_new = run == run
    is_new[1:] &= run[1:] != run[:-1]
    return run[is_new]


def _numbers(x: Tensor) -> Tensor:
    """The distinct values in order, without NaN."""
    mesh, blocks = x.mesh, per_block(x.mesh, x._data.layout, _own_numbers, x._data)
    if x.split is None:
        return Tensor(Sharded(mesh, replicated(blocks[0].shape), x.dtype, blocks))
    counts = [n for own in mesh.transport.share(list(map(len, blocks))) for n in own]
    offers = sort(
        Tensor(Sharded(mesh, split_layout((sum(counts),), 0, spans_of(counts)), x.dtype, blocks))
    )
    return offers[(offers != shifted(offers, 0, 1, 0)) | (places_along(offers, 0) == 0)]


def distinct(x: Tensor, equal_nan: bool = True) -> tuple[Tensor, int]:
    """The distinct values, and how many of them, at the end, are NaN."""
    values, nans = _numbers(x), int(isnan(x).sum()) if x.dtype.kind in "fc" else 0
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


def _describe(x: Tensor, equal_nan: bool, wanted: tuple[bool, bool, bool]) -> list[Tensor]:
    """The distinct values, and as `wanted` their first places, the inverse and their counts."""
    values, nans = distinct(x, equal_nan)
    if not any(wanted):
        return [values]
    labels, layout, found = _labels(x, values, nans), values._data.layout, [values]
    if wanted[0]:
        found.append(combined_at("minimum", layout, [labels], _flat_places(x)))
    if wanted[1]:
        found.append(labels)
    if wanted[2]:
        one = as_tensor(1, x.mesh)
        is_small = values.split is None
        found.append(tally(labels, len(values)) if is_small else added_at(layout, [labels], one))
    return found


def _row_codes(rows: Tensor) -> Tensor:
    """Integers that are ordered, and equal, as the rows of a matrix are."""
    codes = spread(as_tensor(0, rows.mesh), rows[:, :0].sum(1)._data.layout)
    for column in range(rows.shape[1]):
        values, labels = _describe(rows[:, column], True, (False, True, False))
        seen, codes = _describe(codes * len(values) + labels, True, (False, True, False))
        if len(seen) == len(rows):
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
    """The distinct values, or slices along `axis`, always in order and with no gradient.

    Up to 65,536 elements are replicated, and more are split. The inverse is laid out as `x`.
    """
    x = as_tensor(x, borrow=True).detach()
    wanted = bool(return_index), bool(return_inverse), bool(return_counts)
    along = None if axis is None else normalize_axis_index(axis, x.ndim, "unique")
    if along is None or x.ndim == 1:
        found = _describe(x, equal_nan, wanted)
    else:
        found = _describe_slices(x, along, wanted)
    return tuple(found) if any(wanted) else found[0]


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
