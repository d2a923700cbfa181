"""Diagonals and triangles. Each shard knows where it lies in the matrix, so nothing moves."""

import functools
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.layout.choice import grown
from distkit.core.layout.layouts import Layout, balanced, split_layout
from distkit.core.layout.spans import spans_within
from distkit.core.mesh import Mesh, get_mesh
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand, checked_device, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import linear_per_block
from distkit.engine.toolkit.results import delivered
from distkit.engine.toolkit.stages import ReadOnly
from distkit.engine.toolkit.views import viewed
from distkit.ops.creation import new_layout


def _own_offset(matrices: Layout, shard: int, offset: int) -> int:
    """Which diagonal of one block is part of the whole matrix's diagonal `offset`."""
    if matrices.split is None or matrices.split < matrices.ndim - 2:
        return offset
    start = int(matrices.spans.starts[shard])
    return offset + start if matrices.split == matrices.ndim - 2 else offset - start


def _steps(slot: Slot, matrices: Layout, offset: int) -> tuple[Array, Array]:
    """The block's row and column numbers, shifted to be equal on the diagonal `offset`."""
    rows, columns = slot.shape[-2:]
    own = min(max(_own_offset(matrices, slot.index, offset), -rows - 1), columns)
    return slot.xp.arange(own, own + rows)[:, None], slot.xp.arange(columns)


class _Diagonal:
    """One diagonal of a stack of matrices: its layout, and kernels to take it and to put it."""

    def __init__(self, matrices: Layout, offset: int) -> None:
        self.matrices, self.offset = matrices, offset
        *stack, rows, columns = matrices.shape
        firsts = max(-offset, 0), max(offset, 0)
        length = max(min(rows - firsts[0], columns - firsts[1]), 0)
        shape, split = (*stack, length), matrices.split
        if split is None or split < len(stack):
            self.layout = matrices.reshaped(shape, split)
        else:
            first = firsts[split - len(stack)]
            spans = spans_within(matrices.spans, range(first, first + length))
            self.layout = split_layout(shape, len(stack), spans)

    def _places(self, slot: Slot, length: int) -> tuple[Any, ...]:
        own = _own_offset(self.matrices, slot.index, self.offset)
        steps = slot.xp.arange(length)
        return ..., steps + max(-own, 0), steps + max(own, 0)

    def take(self, slot: Slot, block: Array) -> Array:
        return slot.device.clone(block[self._places(slot, slot.shape[-1])])

    def put(self, slot: Slot, values: Array) -> Array:
        block = slot.zeros(values.dtype)
        block[self._places(slot, values.shape[-1])] = values
        return block


@op(method=True, view=True)
def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements `x[i, i + offset]` of two axes, along a new last axis."""
    a = as_tensor(x)
    if a.ndim < 2:
        raise ValueError(f"diagonal: x must have at least two axes, not shape {a.shape}")
    a = dk.moveaxis(a, normalize_axis_tuple((axis1, axis2), a.ndim), (-2, -1))
    take = functools.partial(_of_last_axes, offset=operator.index(offset))
    return viewed(take(a), a, ReadOnly("a diagonal", take, lambda s: (*s[:-2], s[-2] + s[-1])))


def _of_last_axes(a: Tensor, offset: int) -> Tensor:
    line = _Diagonal(a._data.layout, offset)
    return linear_per_block(a, line.layout, a.dtype, line.take, line.put)


@op(method=True)
def trace(
    a: Operand,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DType = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of a `diagonal`."""
    return delivered("trace", diagonal(a, offset, axis1, axis2).sum(-1, dtype=dtype), out)


@op(view=True)
def diag(v: Operand, k: int = 0) -> Tensor:
    """The diagonal `k` of a matrix; or for a vector, the matrix with that diagonal."""
    v, k = as_tensor(v), operator.index(k)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag: v must have one or two axes, not shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    matrix = balanced((len(v) + abs(k),) * 2, v.split, v._data.layout.num_shards)
    matrix = grown(matrix, [v._data.layout], v.mesh.auto_shards)
    line = _Diagonal(matrix, k)
    return linear_per_block(relayout(v, line.layout), matrix, v.dtype, line.put, line.take)


@op
def diagflat(v: Operand, k: int = 0) -> Tensor:
    """The matrix with all of `v`'s elements on its diagonal `k`."""
    return diag(dk.ravel(v), k)


def _triangle(name: str, m: Any, k: int, keeps: Any) -> Tensor:
    m, k = as_tensor(m), operator.index(k)
    if not m.ndim:
        raise TypeError(f"{name}: m must have at least one axis")
    m = dk.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
    layout = m._data.layout

    def kernel(slot: Slot, block: Array) -> Array:
        result = slot.zeros(block.dtype)
        slot.xp.copyto(result, block, where=keeps(*_steps(slot, layout, k)))
        return result

    return linear_per_block(m, layout, m.dtype, kernel, kernel)


@op
def tril(m: Operand, k: int = 0) -> Tensor:
    """The last two axes with zeros above diagonal `k`."""
    return _triangle("tril", m, k, operator.ge)


@op
def triu(m: Operand, k: int = 0) -> Tensor:
    """The last two axes with zeros below diagonal `k`."""
    return _triangle("triu", m, k, operator.le)


def ones_where(mesh: Mesh, layout: Layout, dtype: Any, k: int = 0, holds: Any = None) -> Tensor:
    """A matrix with ones on diagonal `k`, or where `holds(row + k, column)`."""

    def kernel(slot: Slot) -> Array:
        matrix = (holds or operator.eq)(*_steps(slot, layout, operator.index(k)))
        return matrix if layout.ndim == 2 else slot.xp.broadcast_to(matrix, slot.shape)

    return Tensor(compute(mesh, layout, checked_dtype(dtype), kernel))


@op(order="C")
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DType = None,
    *,
    split: int | None = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """An `N` by `M` matrix with ones on diagonal `k`."""
    mesh = checked_device(device)
    layout = new_layout("eye", mesh, (N, N if M is None else M), split)
    return ones_where(mesh, layout, dtype, k).requires_grad_(requires_grad)


@op
def identity(n: int, dtype: DType = None, *, split: int | None = None) -> Tensor:
    """The square `eye`."""
    return eye(n, dtype=dtype, split=split)


@op
def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DType = None, *, split: int | None = None
) -> Tensor:
    """An `N` by `M` matrix with ones on and below diagonal `k`."""
    layout = new_layout("tri", get_mesh(), (N, N if M is None else M), split)
    return ones_where(get_mesh(), layout, dtype, k, operator.ge)
