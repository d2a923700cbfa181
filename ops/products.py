"""`matmul`, `tensordot` and `dot`: one contraction over labelled axes, for any two layouts."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distkit.devices.base import Array
from distkit.layout.layouts import Layout, Shape, replicated, split_layout, terms
from distkit.layout.spans import Spans, even_spans
from distkit.ops import ufuncs
from distkit.ops.align import accumulator
from distkit.ops.base import as_tensors, cast, gradient_layout, record, relayout, whole
from distkit.ops.calls import collective
from distkit.ops.elementwise import apply_into, from_ufunc
from distkit.storage.ordered import settle
from distkit.storage.sharded import Sharded, Slot, compute, fixed_blas
from distkit.tensors import Tensor

# A name per axis. A name is on both operands and the result (a batch axis), on both operands
# (it is summed over), or on one operand and the result. So each adjoint is a contraction too.
Labels = tuple[Hashable, ...]


@collective
def matmul(a: Any, b: Any, out: Tensor | None = None) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and stacks.

    The result keeps the first split axis that survives. If the split axis is summed over, shards
    multiply their own parts and the result is replicated.
    """
    a, b = as_tensors(a, b, borrow=True)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} have no common inner axis")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = ("row",) * (a.ndim > 1), ("column",) * (b.ndim > 1)
    (a, stack_a), (b, stack_b) = _unstretched(a, batch), _unstretched(b, batch)
    labels = (*stack_a, *rows, "inner"), (*stack_b, "inner", *columns)
    result = _contract(a, b, *labels, (*range(len(batch)), *rows, *columns))
    return result if out is None else apply_into(from_ufunc(np.positive), out, result)


def _unstretched(x: Tensor, batch: Shape) -> tuple[Tensor, Labels]:
    """`x` without the batch axes along which it broadcasts, and the labels of the others."""
    labels = range(len(batch))[len(batch) - max(x.ndim - 2, 0) :]
    stretched = tuple(axis for axis, label in enumerate(labels) if x.shape[axis] != batch[label])
    kept = tuple(label for axis, label in enumerate(labels) if axis not in stretched)
    return (x.squeeze(stretched) if stretched else x), kept


@collective
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Sum products over `a`'s last and `b`'s first `axes` axes, or over two lists of axes.

    Layouts follow `matmul`'s rule.
    """
    a, b = as_tensors(a, b, borrow=True)
    pair = axes if isinstance(axes, Iterable) else (range(-operator.index(axes), 0), range(axes))
    of_a, of_b = (normalize_axis_tuple(some, x.ndim) for some, x in zip(pair, (a, b), strict=True))
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"tensordot: axes {of_a} of {a.shape} do not match {of_b} of {b.shape}")
    labels_a = tuple(range(a.ndim))
    labels_b = tuple(of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim))
    free = tuple(label for label in labels_a + labels_b if label not in of_a)
    return _contract(a, b, labels_a, labels_b, free)


@collective
def dot(a: Any, b: Any) -> Tensor:
    """`np.dot`: sums over `a`'s last axis and `b`'s last but one, or only, axis."""
    a, b = as_tensors(a, b, borrow=True)
    if not a.ndim or not b.ndim:
        return ufuncs.multiply(a, b)
    return tensordot(a, b, (-1, -min(b.ndim, 2)))


def _contract(a: Tensor, b: Tensor, of_a: Labels, of_b: Labels, of_result: Labels) -> Tensor:
    dtype = np.result_type(a.dtype, b.dtype)
    lengths = dict(zip(of_a + of_b, a.shape + b.shape))
    shape = tuple(lengths[label] for label in of_result)
    label, spans = _split_label([(a, of_a), (b, of_b)], of_result)
    if spans is None:
        layout = replicated(shape)
    elif label in of_result:
        layout = split_layout(shape, of_result.index(label), spans)
    else:
        layout = terms(shape, len(spans))
    a, b = (cast(_cut(x, of, label, spans), accumulator(dtype)) for x, of in ((a, of_a), (b, of_b)))
    result = settle(_product(layout, a._data, b._data, (of_a, of_b, of_result)))
    edges = (
        (a, _adjoint(a, layout, b._data, (of_result, of_b, of_a))),
        (b, _adjoint(b, layout, a._data, (of_result, of_a, of_b))),
    )
    return cast(record(result, *edges), dtype)


def _split_label(
    operands: list[tuple[Tensor, Labels]], of_result: Labels
) -> tuple[Hashable, Spans | None]:
    """The axis along which the work is divided, and how."""
    split = [(labels[x.split], x) for x, labels in operands if x.split is not None]
    if not split:
        return None, None
    label, x = next((entry for entry in split if entry[0] in of_result), split[0])
    spans, count = x._data.layout.spans, split[0][1]._data.layout.num_shards
    return label, spans if len(spans) == count else even_spans(spans.stops[-1], count)


def _cut(x: Tensor, labels: Labels, label: Hashable, spans: Spans | None) -> Tensor:
    if spans is None or label not in labels:
        return whole(x)
    return relayout(x, split_layout(x.shape, labels.index(label), spans))


def _adjoint(
    x: Tensor, computed_in: Layout, other: Sharded, labels: tuple[Labels, Labels, Labels]
) -> Callable[[Sharded], Sharded]:
    layout = gradient_layout(x._data.layout, computed_in)
    return lambda grad: _product(layout, grad, other, labels, conjugate=other.dtype.kind == "c")


def _product(
    layout: Layout,
    a: Sharded,
    b: Sharded,
    labels: tuple[Labels, Labels, Labels],
    conjugate: bool = False,
) -> Sharded:
    def kernel(slot: Slot, first: Array, second: Array) -> Array:
        return multiply_blocks(slot.xp, first, second.conj() if conjugate else second, *labels)

    heavy = a.layout.size * b.layout.size * layout.size > 1 << 42
    with fixed_blas(a.mesh):
        return compute(a.mesh, layout, a.dtype, kernel, a, b, heavy=heavy)


def multiply_blocks(
    xp: Any, a: Array, b: Array, of_a: Labels, of_b: Labels, wanted: Labels
) -> Array:
    """The contraction of two arrays, as one call of `matmul`."""
    batch = [label for label in wanted if label in of_a and label in of_b]
    free = [label for label in wanted if label not in batch]
    if free and free[0] in of_b and free[-1] in of_a:
        # The other way round, the product comes out in C order.
        a, b, of_a, of_b = b, a, of_b, of_a
    rows, columns = ([label for label in free if label in of] for of in (of_a, of_b))
    inner = [label for label in of_a if label not in wanted]
    lengths = dict(zip(of_a + of_b, a.shape + b.shape))

    def matrices(x: Array, labels: Labels, down: list[Hashable], across: list[Hashable]) -> Array:
        sides = (math.prod(lengths[label] for label in side) for side in (down, across))
        arranged = x.transpose([labels.index(label) for label in batch + down + across])
        return _for_blas(xp, arranged.reshape(*(lengths[label] for label in batch), *sides))

    product = xp.matmul(matrices(a, of_a, rows, inner), matrices(b, of_b, inner, columns))
    made = batch + rows + columns
    product = product.reshape([lengths[label] for label in made])
    return product.transpose([made.index(label) for label in wanted])


def _for_blas(xp: Any, x: Array) -> Array:
    """Matrices that BLAS cannot read, such as broadcast ones, send NumPy into a slow loop."""
    (down, across), (rows, columns) = x.strides[-2:], x.shape[-2:]
    by_rows = across == x.itemsize and down >= columns * across
    by_columns = down == x.itemsize and across >= rows * down
    return x if by_rows or by_columns else xp.ascontiguousarray(x)
