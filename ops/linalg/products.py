"""`matmul`, `tensordot` and `dot`, which only put labels on the axes of a contraction."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distkit.core.layout.layouts import Shape
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensors
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.results import delivered
from distkit.ops.elementwise import ufuncs
from distkit.ops.linalg.contraction import contract
from distkit.ops.linalg.factors import Labels


@op(method=True)
def matmul(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and stacks.

    The result keeps the first split axis that survives. If the split axis is summed over, shards
    multiply their own parts and the result is replicated.
    """
    a, b = as_tensors(a, b, borrow=True)
    stretched_a, stretched_b, labels = _matmul_plan(a._data.layout.shape, b._data.layout.shape)
    core = (a.ndim > 1) + (b.ndim > 1) if out is not None else None
    a, b = (
        a.squeeze(stretched_a) if stretched_a else a,
        b.squeeze(stretched_b) if stretched_b else b,
    )
    return delivered("matmul", contract(a, b, *labels), out, core=core)


@planned
def _matmul_plan(a: Shape, b: Shape) -> tuple[Shape, Shape, tuple[Labels, Labels, Labels]]:
    """The batch axes along which each operand broadcasts, and the labels once those are gone."""
    if not a or not b or a[-1] != b[-min(len(b), 2)]:
        raise ValueError(f"matmul: shapes {a} and {b} have no common inner axis")
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    rows, columns = ("row",) * (len(a) > 1), ("column",) * (len(b) > 1)
    (stretched_a, stack_a), (stretched_b, stack_b) = _batch_axes(a, batch), _batch_axes(b, batch)
    of_a, of_b = (*stack_a, *rows, "inner"), (*stack_b, "inner", *columns)
    return stretched_a, stretched_b, (of_a, of_b, (*range(len(batch)), *rows, *columns))


def _batch_axes(shape: Shape, batch: Shape) -> tuple[Shape, Labels]:
    """Those that are stretched, and the labels of the others."""
    labels = range(len(batch))[len(batch) - max(len(shape) - 2, 0) :]
    stretched = tuple(axis for axis, label in enumerate(labels) if shape[axis] != batch[label])
    return stretched, tuple(label for axis, label in enumerate(labels) if axis not in stretched)


@op(method=True)
def tensordot(a: Operand, b: Operand, axes: Indices = 2) -> Tensor:
    """Sum products over `a`'s last and `b`'s first `axes` axes, or over two lists of axes.

    Layouts follow `matmul`'s rule.
    """
    a, b = as_tensors(a, b, borrow=True)
    is_pair = isinstance(axes, Iterable) and getattr(axes, "ndim", None) != 0
    pair: Any = axes if is_pair else (range(-operator.index(axes), 0), range(axes))
    of_a, of_b = (normalize_axis_tuple(some, x.ndim) for some, x in zip(pair, (a, b), strict=True))
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"tensordot: axes {of_a} of {a.shape} do not match {of_b} of {b.shape}")
    labels_a = tuple(range(a.ndim))
    labels_b = tuple(of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim))
    free = tuple(label for label in labels_a + labels_b if label not in of_a)
    return contract(a, b, labels_a, labels_b, free)


@op(method=True, out="same_kind")
def dot(a: Operand, b: Operand) -> Tensor:
    """`np.dot`: sums over `a`'s last axis and `b`'s last but one, or only, axis."""
    a, b = as_tensors(a, b, borrow=True)
    if not a.ndim or not b.ndim:
        return ufuncs.multiply(a, b)
    return tensordot(a, b, (-1, -min(b.ndim, 2)))
