"""Membership, and tensors as sets. Results are laid out as `unique`'s are."""

from typing import Any, Literal

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.broadcasting import spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.ops.counting.distinct import unique
from distkit.ops.elementwise.ufuncs import minimum
from distkit.ops.order.lines import dealt
from distkit.ops.order.searching import searchsorted
from distkit.ops.order.sorting import sort
from distkit.ops.shape.joining import concat


@op
def isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> Tensor:
    """Whether each of `element` is among `test_elements`; laid out as `element`."""
    x, tests = (t.detach() for t in as_tensors(element, test_elements))
    np.isin(np.ones(1, x.dtype), np.ones(1, tests.dtype), kind=kind)  # for NumPy's errors
    table, layout = unique(tests), x._data.layout
    if not table.size:
        return spread(as_tensor(bool(invert), x.mesh), layout).copy()
    nearest = relayout(table[minimum(searchsorted(table, x), table.size - 1)], layout)
    return x != nearest if invert else x == nearest


@op
def union1d(ar1: Operand, ar2: Operand) -> Tensor:
    """The distinct values that are in either tensor, in order."""
    values: Tensor = unique(concat([unique(x) for x in as_tensors(ar1, ar2)]))
    return values


@op
def intersect1d(
    ar1: Operand, ar2: Operand, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct values that are in both, in order; and if asked their first places in each."""
    a, b = as_tensors(ar1, ar2)
    values = unique(a)
    common = dealt(values[isin(values, b)]).astype(np.result_type(a.dtype, b.dtype))
    if not return_indices:
        return common
    pairs = (unique(x, return_index=True) for x in (a, b))
    return common, *(dealt(first[searchsorted(own, common)]) for own, first in pairs)


@op
def setdiff1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Tensor:
    """The distinct values of `ar1` that are not in `ar2`; in order, unless `assume_unique`."""
    a, b = as_tensors(ar1, ar2)
    values = a.ravel() if assume_unique else unique(a)
    return dealt(values[isin(values, b, invert=True)]).copy()


@op
def setxor1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Tensor:
    """The distinct values that are in just one of the tensors, in order."""
    return dealt(sort(concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)])))
