"""`matmul`, `tensordot` and `dot`: one contraction over labelled axes, for any two layouts."""

import math
import operator
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distkit.devices.base import Array
from distkit.layout.layouts import Shape, replicated, split_layout, terms
from distkit.layout.spans import Spans, even_spans
from distkit.ops.core.arguments import Indices, Operand
from distkit.ops.core.declaration import op
from distkit.ops.core.movement import gathered, relayout
from distkit.ops.core.operands import as_tensors, cast
from distkit.ops.core.recording import Edge, needs_grad, record
from distkit.ops.core.writing import check_out
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.applying import apply_into, from_ufunc
from distkit.ops.linalg.contraction import Factor, Labels, contract, contraction_formula
from distkit.ops.windows.shortcuts import formula_edge
from distkit.ops.windows.strided import conjugated
from distkit.ops.windows.sums import Formula
from distkit.storage.ordered import settle
from distkit.storage.sharded import Sharded, Slot, accumulator, compute, fixed_blas
from distkit.tensors import Tensor

# From this many multiplications, shards are worth a thread each.
PARALLEL_PRODUCTS = 1 << 21


@op(method=True)
def matmul(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and stacks.

    The result keeps the first split axis that survives. If the split axis is summed over, shards
    multiply their own parts and the result is replicated.
    """
    a, b = as_tensors(a, b, borrow=True)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} have no common inner axis")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if max(a.ndim, b.ndim) > 2 else ()
    rows, columns = ("row",) * (a.ndim > 1), ("column",) * (b.ndim > 1)
    (a, stack_a), (b, stack_b) = _unstretched(a, batch), _unstretched(b, batch)
    labels = (*stack_a, *rows, "inner"), (*stack_b, "inner", *columns)
    result = _contract(a, b, *labels, (*range(len(batch)), *rows, *columns))
    if out is None:
        return result
    check_out("matmul", out, result.shape, result.dtype, "same_kind")
    return apply_into(from_ufunc(np.positive), out, result)


def _unstretched(x: Tensor, batch: Shape) -> tuple[Tensor, Labels]:
    """`x` without the batch axes along which it broadcasts, and the labels of the others."""
    labels = range(len(batch))[len(batch) - max(x.ndim - 2, 0) :]
    stretched = tuple(axis for axis, label in enumerate(labels) if x.shape[axis] != batch[label])
    kept = tuple(label for axis, label in enumerate(labels) if axis not in stretched)
    return (x.squeeze(stretched) if stretched else x), kept


@op(method=True)
def tensordot(a: Operand, b: Operand, axes: Indices = 2) -> Tensor:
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


@op(method=True)
def dot(a: Operand, b: Operand) -> Tensor:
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
    a, b = _cut(a, of_a, label, spans), _cut(b, of_b, label, spans)
    wide = accumulator(dtype)
    heavy = math.prod(lengths.values()) > PARALLEL_PRODUCTS

    def kernel(slot: Slot, first: Array, second: Array) -> Array:
        return contract(slot.device, Factor(first, of_a), Factor(second, of_b), of_result, wide)

    def edge(x: Tensor, own: Labels, other: Sharded, of_other: Labels) -> Edge:
        def formula(slot: Slot, _: Shape, grad: Array, block: Array) -> Formula:
            factors = Factor(grad, of_result), Factor(conjugated(slot.xp, block), of_other)
            return contraction_formula(slot.device, *factors, own, wide)

        return formula_edge(x, layout, formula, other, heavy=heavy)

    with fixed_blas(a.mesh):
        products = compute(a.mesh, layout, wide, kernel, a._data, b._data, heavy=heavy)
    result = settle(products)
    if not needs_grad(a, b):
        return cast(Tensor(result), dtype)
    return cast(record(result, edge(a, of_a, b._data, of_b), edge(b, of_b, a._data, of_a)), dtype)


def _split_label(
    operands: list[tuple[Tensor, Labels]], of_result: Labels
) -> tuple[Hashable, Spans | None]:
    """The axis along which the work is divided, and how."""
    split = [(labels[x.split], x) for x, labels in operands if x.split is not None]
    if not split:
        return None, None
    surviving = [entry for entry in split if entry[0] in of_result]
    if not surviving:
        # The result is replicated either way, so the smaller operand is the one to move.
        label, x = max(split, key=lambda entry: entry[1].size)
        return label, x._data.layout.spans
    label, x = surviving[0]
    spans, count = x._data.layout.spans, split[0][1]._data.layout.num_shards
    return label, spans if len(spans) == count else even_spans(spans.stops[-1], count)


def _cut(x: Tensor, labels: Labels, label: Hashable, spans: Spans | None) -> Tensor:
    if spans is None or label not in labels:
        return gathered(x)
    return relayout(x, split_layout(x.shape, labels.index(label), spans))
