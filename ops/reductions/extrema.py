"""Reductions that choose: min, max and their positions."""

import functools
import math
import operator
from typing import Any

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import with_length
from distkit.engine.fusion.reducing import reduced
from distkit.engine.fusion.scheduler import recipes
from distkit.engine.storage.sharded import Sharded, Slot, accumulator, copied
from distkit.engine.storage.terms import settle
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import needs_grad, record
from distkit.ops.elementwise.functions import extremes
from distkit.ops.indexing.points import INDEX
from distkit.ops.reductions import masked
from distkit.ops.reductions.reducing import Reduction, reduction
from distkit.ops.shape.axes import reblocked
from distkit.ops.windows.extrema import RULES, counter, extreme_of, hits, place_of, ties_of
from distkit.ops.windows.gradients import is_windows, reduction_gradient
from distkit.ops.windows.pooling import pooled_gradient


def _best(data: Sharded, over: Reduction, name: str) -> Sharded:
    """`name` is "min" or "max". An empty shard offers a value that cannot win."""
    neutral = extremes(data.dtype)[name == "min"]

    def kernel(slot: Slot, block: Array) -> Array:
        if not block.size:
            return slot.xp.full(slot.shape, neutral, data.dtype)
        combine = getattr(slot.xp, f"{name}imum")
        return reduced(
            block, over.axes, lambda a: extreme_of(slot.device, name, a, over.axes), combine
        )

    return over.run(data.dtype, f"{name}imum", kernel, recipes(data))


def _extreme(name: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    x = as_tensor(x, borrow=True)
    over, data = reduction(x, axis, keepdims), x._data
    over.require_elements(name)
    best = _best(data, over, name)

    if not needs_grad(x):
        return Tensor(best)

    def count(slot: Slot, block: Array, value: Array) -> Array:
        return ties_of(slot.device, name, block, over.axes, over.widened(value, block.shape))

    def shared(slot: Slot, block: Array, value: Array, grad: Array) -> tuple[Array, ...]:
        ties = count(slot, block, value)
        return block, value, slot.xp.divide(grad, ties, dtype=accumulator(grad.dtype))

    def vjp(grad: Tensor) -> Tensor:
        if not (over.partial.is_terms or needs_grad(grad)):
            # All ties lie in one block, so they are counted on the way.
            rule = functools.partial(RULES[name], merge="add", tags=counter(over.count))
            factors = (reblocked(a, over.kept) for a in (Tensor(best), grad))
            return to_winners(rule, factors, counts_ties=True, prepare=shared)
        ties = Tensor(copied(over.run(INDEX, "add", count, data, best), accumulator(grad.dtype)))
        factors = (reblocked(a, over.kept) for a in (Tensor(best), grad / ties))
        return to_winners(RULES[name], factors, counts_ties=False)

    def to_winners(rule: Any, factors: Any, counts_ties: bool, **options: Any) -> Tensor:
        shortcut = functools.partial(pooled_gradient, counts_ties=counts_ties)
        return reduction_gradient(
            _to_winners, rule, of_windows, Tensor(data), *factors, shortcut=shortcut, **options
        )

    of_windows = is_windows(x)
    return record(best, (x, vjp))


def _to_winners(xp: Any, x: Any, best: Any, share: Any) -> Any:
    return xp.where(hits(x, best), share, 0)


@op(method=True, aliases=["amin"], out="reduction")
def min(
    x: Operand,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """The least value over `axis`, or all axes; NaN if there is one. Ties share the gradient."""
    if where is not True or initial is not None:
        return masked.extreme("min", x, axis, keepdims, initial, where)
    return _extreme("min", x, axis, keepdims)


@op(method=True, aliases=["amax"], out="reduction")
def max(
    x: Operand,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """The greatest value over `axis`, or all axes; NaN if there is one. Ties share the gradient."""
    if where is not True or initial is not None:
        return masked.extreme("max", x, axis, keepdims, initial, where)
    return _extreme("max", x, axis, keepdims)


def _position(name: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x, borrow=True)
    over, layout = (
        reduction(x, axis if axis is None else operator.index(axis), keepdims),
        x._data.layout,
    )
    over.require_elements(f"arg{name}")
    along = over.axes[0] if axis is not None and x.ndim else None

    def find(slot: Slot, block: Array) -> Array:
        if not block.size:
            return slot.zeros(INDEX)
        return reduced(block, over.axes, lambda a: place_of(slot.device, name, a, along), None)

    if layout.split is None or layout.split not in over.axes:
        return Tensor(over.run(INDEX, "minimum", find, recipes(x._data)))
    # Every shard that has the winning value offers its first place, and the least place wins.
    places = over.local(INDEX, find, x._data)
    values = over.local(x.dtype, _value_at(name, along), x._data, places)
    best = settle(values, f"{name}imum")
    inner = math.prod(layout.shape[layout.split + 1 :]) if along is None else 1
    length = layout.shape[layout.split]

    def offer(slot: Slot, place: Array, value: Array, winner: Array) -> Array:
        start, held = layout.spans.starts[slot.index], layout.spans.count(slot.index)
        lap, within = slot.xp.divmod(place, (held or 1) * inner)
        wins = hits(value, winner) & bool(held)
        return slot.xp.where(wins, (lap * length + start) * inner + within, over.count)

    return Tensor(over.run(INDEX, "minimum", offer, places, values, best))


def _value_at(name: str, along: int | None) -> Any:
    def kernel(slot: Slot, block: Array, place: Array) -> Array:
        xp = slot.xp
        if not block.size:
            return xp.full(slot.shape, extremes(block.dtype)[name == "min"], block.dtype)
        if along is None:
            return block[xp.unravel_index(place.reshape(1), block.shape)]
        return xp.take_along_axis(block, place.reshape(with_length(block.shape, along, 1)), along)

    return kernel


@op(method=True, out="unsafe")
def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the least value along `axis`, or in the flattened tensor."""
    return _position("min", x, axis, keepdims)


@op(method=True, out="unsafe")
def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the greatest value along `axis`, or in the flattened tensor."""
    return _position("max", x, axis, keepdims)
