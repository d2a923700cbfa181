"""The one primitive under every product: a contraction over labelled axes, of any two layouts."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.arrays import view_at
from distkit.core.devices.base import Array
from distkit.core.layout.choice import grown
from distkit.core.layout.layouts import Layout, replicated, split_layout, terms
from distkit.core.layout.spans import Spans, even_spans
from distkit.engine.storage import streams
from distkit.engine.storage.blockwise import blockwise, later
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Slot, accumulator, compute, per_block
from distkit.engine.storage.streams import parts, values_of
from distkit.engine.storage.terms import settle
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.operands import cast
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import Edge, frozen, gradient_form, linear_per_block, record
from distkit.ops.linalg.factors import Factor, Labels, by_matmul, shape_of
from distkit.ops.windows.gradients import is_windows
from distkit.ops.windows.products import product_formula, window_product
from distkit.ops.windows.strided import conjugated, overlaps, recast

# From this many multiplications, shards are worth a thread each.
PARALLEL_PRODUCTS = 1 << 21
# A split operand of more elements than this, which every shard needs, travels in pieces.
LARGE_OPERAND = 1 << 20
_in_parts = functools.partial(later, in_parts=True)


class _Product(NamedTuple):
    """A contraction of operands whose blocks match."""

    of_a: Labels
    of_b: Labels
    of_result: Labels
    layout: Layout  # terms, if the split axis is summed over
    dtype: np.dtype
    heavy: bool


def contract(a: Tensor, b: Tensor, of_a: Labels, of_b: Labels, of_result: Labels) -> Tensor:
    """Multiply along the axes that share a label, and sum over the labels that the result lacks.

    The result keeps the first split axis that survives, and is replicated if none does.
    """
    first, second = a._data, b._data
    auto = first.mesh.auto_shards or second.mesh.auto_shards
    cut_a, cut_b, product, dtype = _plan(
        first.layout, first.dtype, of_a, second.layout, second.dtype, of_b, of_result, auto
    )
    if first.layout is not cut_a or second.layout is not cut_b:
        for x, cut, labels in ((first.layout, cut_a, of_a), (second.layout, cut_b, of_b)):
            if cut.is_replicated and x.num_shards > 1 and x.size > LARGE_OPERAND:
                return cast(_in_pieces(product, a, b, labels[x.split or 0]), dtype)
        a, b = relayout(a, cut_a), relayout(b, cut_b)
    result = _multiplied(product, a, b)
    if product.layout.is_terms:
        result = Tensor(settle(result._data), result._node)
    return result if dtype == product.dtype else cast(result, dtype)


def _in_pieces(product: _Product, a: Tensor, b: Tensor, label: Hashable) -> Tensor:
    """The product, a piece of the axis `label` at a time, so that no rank holds all of that axis.

    Either an operand is split along `label` and its pieces go to every rank, or the result is and
    its pieces are sums over shards. Each case is the other's gradient.
    """
    of_a, of_b, of_result, layout, dtype, _ = product
    mesh, length = a.mesh, dict(zip(of_a + of_b, a.shape + b.shape))[label]
    result = compute(mesh, layout, dtype, Slot.zeros, dtype)
    axis = of_result.index(label) if label in of_result else None
    for start, stop in even_spans(length, min(2 * layout.num_shards, length)).bounds.T.tolist():
        pieces = (_piece(x, labels, label, start, stop) for x, labels in ((a, of_a), (b, of_b)))
        part = _whole_product(product, *pieces)._data
        per_block(mesh, layout, _put_piece, result, part, layout, axis, start, stop)

    def edge(x: Tensor, of_x: Labels, other: Tensor, of_other: Labels) -> Edge:
        own, other = x._data.layout, frozen(other)

        def vjp(grad: Tensor) -> Tensor:
            if own.split is None or of_x[own.split] != label:
                return relayout(contract(grad, _conjugate(other), of_result, of_other, of_x), own)
            back = _Product(of_result, of_other, of_x, own, dtype, True)
            return _in_pieces(back, grad, _conjugate(other), label)

        return x, vjp

    return record(result, edge(a, of_a, b, of_b), edge(b, of_b, a, of_a))


def _piece(x: Tensor, labels: Labels, label: Hashable, start: int, stop: int) -> Tensor:
    """Without a history: the tape would keep every piece."""
    x = Tensor(x._data)
    if label not in labels:
        return x
    axis = labels.index(label)
    piece = x[(slice(None),) * axis + (slice(start, stop),)]
    return gathered(piece) if x.split == axis else piece


def _whole_product(product: _Product, a: Tensor, b: Tensor) -> Tensor:
    """In the product's own dtype, and with its shards if it keeps an operand's split axis."""
    a, b = cast(a, product.dtype), cast(b, product.dtype)
    part = contract(a, b, product.of_a, product.of_b, product.of_result)
    if part.split is None:
        return part
    return relayout(part, product.layout.reshaped(part.shape, product.layout.split))


def _put_piece(
    slot: Slot, block: Array, part: Array, layout: Layout, axis: int | None, start: int, stop: int
) -> None:
    if axis is None:
        block += part
        return
    before, offset = (slice(None),) * axis, slot.start if axis == layout.split else 0
    first, last = max(start, offset), min(stop, offset + slot.shape[axis])
    if first < last:
        taken = part[(*before, slice(first - start, last - start))]
        block[(*before, slice(first - offset, last - offset))] = taken


@planned
def _plan(
    a: Layout,
    a_dtype: np.dtype,
    of_a: Labels,
    b: Layout,
    b_dtype: np.dtype,
    of_b: Labels,
    of_result: Labels,
    auto_shards: int,
) -> tuple[Layout, Layout, _Product, np.dtype]:
    """The layouts that the operands must have, their product, and its final dtype."""
    dtype, lengths = np.result_type(a_dtype, b_dtype), dict(zip(of_a + of_b, a.shape + b.shape))
    label, spans = _split_label([(a, of_a), (b, of_b)], of_result)
    if spans is None:
        own = grown(replicated(shape_of(lengths, of_result)), (a, b), auto_shards)
        label, spans = _split_label([(own, of_result)], of_result)

    def cut(labels: Labels) -> Layout:
        shape = shape_of(lengths, labels)
        if spans is None or label not in labels:
            return replicated(shape)
        return split_layout(shape, labels.index(label), spans)

    layout = cut(of_result)
    if spans is not None and layout.is_replicated:
        layout = terms(layout.shape, len(spans))
    heavy = math.prod(lengths.values()) > PARALLEL_PRODUCTS
    product = _Product(of_a, of_b, of_result, layout, accumulator(dtype), heavy)
    return cut(of_a), cut(of_b), product, dtype


def _split_label(
    operands: list[tuple[Layout, Labels]], of_result: Labels
) -> tuple[Hashable, Spans | None]:
    """The axis along which the work is divided, and how."""
    split = [(labels[x.split], x) for x, labels in operands if x.split is not None]
    if not split:
        return None, None
    surviving = [entry for entry in split if entry[0] in of_result]
    if not surviving:
        # The result is replicated either way, so the smaller operand is the one to move.
        label, x = max(split, key=lambda entry: entry[1].size)
        return label, x.spans
    (label, x), count = surviving[0], split[0][1].num_shards
    return label, x.spans if x.num_shards == count else even_spans(x.spans.stops[-1], count)


def _kernel(slot: Slot, product: _Product, a: Array, b: Array) -> Array:
    of_a, of_b, of_result, _, dtype, _ = product
    if a.dtype != dtype or b.dtype != dtype:
        a, b = recast(slot.device, a, dtype), recast(slot.device, b, dtype)
    if (a.flags.c_contiguous and b.flags.c_contiguous) or not (overlaps(a) or overlaps(b)):
        return by_matmul(slot.xp, a, of_a, b, of_b, of_result)
    return window_product(slot.device, Factor(a, of_a), Factor(b, of_b), of_result, dtype)


def _streamed_kernel(slot: Slot, product: _Product, a: Any, b: Any, label: Hashable) -> Array:
    """`_kernel` for parts of streams, which are read some rows of the split axis at a time."""
    operands, is_summed = [(a, product.of_a), (b, product.of_b)], label not in product.of_result
    cut = [(x, labels.index(label)) for x, labels in operands if label in labels]
    length, size = cut[0][0].shape[cut[0][1]], max(x.size for x, _ in cut)
    step = max(max(streams.TILE, slot.size * is_summed) * length // max(size, 1), 1)
    is_rounded = is_summed and product.dtype.kind in "fc"
    total = slot.zeros(np.promote_types(product.dtype, float) if is_rounded else product.dtype)

    def rows(labels: Labels, start: int) -> tuple[slice, ...]:
        return tuple(slice(start, start + step) if own == label else slice(None) for own in labels)

    for start in range(0, length, step):
        pieces = [values_of(view_at(x, rows(labels, start))) for x, labels in operands]
        part = view_at(total, rows(product.of_result, start))
        part += _kernel(slot, product, *pieces)
    return total.astype(product.dtype, copy=False)


def _formula(slot: Slot, product: _Product, a: Array, b: Array) -> Formula:
    factors = Factor(a, product.of_a), Factor(b, product.of_b)
    return product_formula(slot.device, *factors, product.of_result, product.dtype)


def _multiplied(product: _Product, a: Tensor, b: Tensor, unexpanded: bool = False) -> Tensor:
    kernel: Any
    make, kernel = (_in_parts, _formula) if unexpanded else (blockwise, _kernel)
    form = a._data.mesh, product.layout, product.dtype
    operands: tuple[Any, ...] = a._data, b._data
    if form[0].has_streams and not unexpanded and (a._data.is_streamed or b._data.is_streamed):
        label = product.of_b[b.split or 0] if a.split is None else product.of_a[a.split]
        kernel, operands = _streamed_kernel, (*map(parts, operands), label)
    result = make(*form, kernel, product, *operands, heavy=product.heavy, uses_blas=True)
    if a._node is None and b._node is None:
        return Tensor(result)
    of_a, of_b = product.of_a, product.of_b
    return record(result, _edge(product, a, of_a, b, of_b), _edge(product, b, of_b, a, of_a))


def _edge(product: _Product, x: Tensor, of_x: Labels, other: Tensor, of_other: Labels) -> Edge:
    """One operand's gradient is the contraction of the result's with the other operand."""
    own, other, unexpanded = x._data.layout, frozen(other), is_windows(x)

    def vjp(grad: Tensor) -> Tensor:
        layout, dtype = gradient_form(own, product.dtype, product.layout)
        back = _Product(product.of_result, of_other, of_x, layout, dtype, product.heavy)
        return _multiplied(back, grad, _conjugate(other), unexpanded)

    return x, vjp


def _conjugate(x: Tensor) -> Tensor:
    """Unlike the ufunc, this does not expand windows."""

    def kernel(slot: Slot, block: Array) -> Array:
        return conjugated(slot.xp, block)

    data = x._data
    return (
        x
        if data.dtype.kind != "c"
        else linear_per_block(x, data.layout, data.dtype, kernel, kernel)
    )
