"""Giving a tensor another layout."""

from collections.abc import Callable, Sequence

from distkit.core.layout.layouts import Layout, balanced, replicated
from distkit.core.layout.plans import Plan, copy_plan
from distkit.engine.fusion.moves import shifted
from distkit.engine.storage.exchange import exchange, relaid
from distkit.engine.storage.terms import settle_into
from distkit.engine.tape import Takes
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import needs_grad, record

_reversed = planned(Plan.reversed)


def move(plan: Plan, sources: Sequence[Tensor]) -> Tensor:
    """Run `plan`. The adjoint of any movement is its plan reversed."""
    result = exchange(plan, [x._data for x in sources])
    if not needs_grad(*sources):
        return Tensor(result)

    def vjp(back: Plan) -> Callable[[Tensor], Tensor]:
        return lambda grad: move(back, [grad])

    return record(result, *zip(sources, map(vjp, _reversed(plan))))


def relayout(x: Tensor, layout: Layout) -> Tensor:
    """`x` in `layout`; `x` itself if it has it, so a public op must make the result `fresh`."""
    data = x._data
    source = data.layout
    if source is layout and not data.is_lent:
        return x
    if source.is_terms:
        return record(settle_into(data, layout), (x, gathered))
    if layout.is_replicated and source.split is not None:
        # The gradient's terms are summed straight into the shards: a reduce-scatter.
        edge = x, lambda grad: relayout(grad, source)
        return record(relaid(data, layout), edge, takes=Takes.TERMS)
    return move(copy_plan(source, layout), [x])


def realigned(x: Tensor, layout: Layout) -> Tensor:
    """`relayout` for an elementwise op's operand, which it reads where most of the rows lie."""
    data = x._data
    source = data.layout
    if source is layout or source.split is None or source.split != layout.split:
        return relayout(x, layout)
    if x._node is None:
        return Tensor(shifted(data, layout))
    return record(shifted(data, layout), (x, lambda grad: realigned(grad, source)))


def rebalanced(x: Tensor, axis: int) -> Tensor:
    """A split `x` in as many shards as it has, cut evenly along `axis`."""
    return relayout(x, balanced(x.shape, axis % x.ndim, x._data.layout.num_shards))


def gathered(x: Tensor) -> Tensor:
    return relayout(x, x._data.layout if x.split is None else replicated(x.shape))
