"""Giving a tensor another layout."""

from collections.abc import Callable, Sequence

from distkit.layout.layouts import Layout, replicated
from distkit.layout.plans import Plan, copy_plan
from distkit.ops.core.recording import needs_grad, record
from distkit.storage.exchange import exchange
from distkit.storage.sharded import Sharded
from distkit.tensors import Tensor


def move(plan: Plan, sources: Sequence[Tensor]) -> Tensor:
    """Run `plan`. The adjoint of any movement is its plan reversed."""
    result = exchange(plan, [x._data for x in sources])
    if not needs_grad(*sources):
        return Tensor(result)

    def adjoint_of(back: Plan) -> Callable[[Sharded], Sharded]:
        return lambda grad: exchange(back, [grad])

    return record(result, *zip(sources, map(adjoint_of, plan.reversed())))


def relayout(x: Tensor, layout: Layout) -> Tensor:
    """`x` in `layout`; `x` itself if it has it, so a public op must `snapshot` the result."""
    if x._data.layout is layout and not x._data.is_lent:
        return x
    return move(copy_plan(x._data.layout, layout), [x])


def gathered(x: Tensor) -> Tensor:
    return relayout(x, x._data.layout if x.split is None else replicated(x.shape))
