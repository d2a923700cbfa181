"""An elementwise op whose result goes to `out`, as in `x += y`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import broadcast_shape
from distkit.engine.fusion import sizes
from distkit.engine.fusion.maps import Map, map_rule, waiting
from distkit.engine.fusion.recipes import write
from distkit.engine.fusion.scheduler import fills_at_once, is_pending, recipes
from distkit.engine.native import arrays_of
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import aligned_for_chain
from distkit.engine.toolkit.operands import cast, mesh_of
from distkit.engine.toolkit.recording import needs_grad
from distkit.engine.toolkit.repeats import Run
from distkit.engine.toolkit.writing import (
    check_out,
    check_writable,
    overwrite,
    owned_blocks,
    rebind,
)
from distkit.ops.elementwise.applying import (
    Elementwise,
    apply,
    are_ready,
    kind_of,
    prepare,
    resolve,
    sample_of,
)


def apply_into(
    op: Elementwise, out: Tensor, *inputs: Any, casting: str = "same_kind", keep: bool = False
) -> Tensor:
    """`apply`, with the result written to `out` in `out`'s layout.

    `keep` is for an op that leaves some elements of `out` as they are.
    """
    values = prepare(inputs, mesh_of([out, *inputs]))
    return _into(op, _rule(op, out, values, casting), out, values, keep)


def repeat_into(op: Elementwise, inputs: Sequence[Any], out: Any) -> Run | None:
    """`apply_into` for later calls like this one, whose last argument is `out`."""
    if not are_ready(inputs):
        return None
    mesh_of([out, *inputs])  # which refuses a mix
    rule = _rule(op, out, inputs, "same_kind")

    def run(args: tuple[Any, ...], _: Any) -> Tensor:
        check_writable(op.name, args[-1])
        return _into(op, rule, args[-1], args[:-1], False)

    return run


def _rule(op: Elementwise, out: Tensor, values: Sequence[Any], casting: str) -> Map | None:
    """`op` as the last step of a chain that ends in `out`, if it can be one."""
    dtype, layout = check_fits(op, out, values, casting), out._data.layout
    if dtype != out.dtype or not sizes.is_worth_waiting(out.mesh, layout):
        return None
    return map_rule(op.fused, layout, dtype, *map(sample_of, map(kind_of, values)))


def _into(op: Elementwise, rule: Map | None, out: Tensor, values: Any, keep: bool) -> Tensor:
    layout = out._data.layout
    if needs_grad(*values):
        return rebind(out, cast(apply(op, *values, into=layout), out.dtype))
    values = [aligned_for_chain(x, layout) if type(x) is Tensor else x for x in values]
    if not (rule and _chained_into(rule, out, values)):
        overwrite(out, _call, op, *values, keep=keep, is_one_call=op.takes_out)
    return out


def _call(slot: Slot, out: Array, op: Elementwise, *inputs: Any) -> None:
    op.call(slot.xp, out, *inputs)


def _chained_into(rule: Map, out: Tensor, values: Sequence[Any]) -> bool:
    """Make `rule` the last step of a chain, if that is possible and saves work."""
    owned = [False] if is_pending(out._data) else owned_blocks(out, values)
    operands = arrays_of(values)
    if all(owned) and not any(map(is_pending, operands)):
        return False
    result = waiting(rule, out._data.mesh, operands)
    del operands  # they may be what keeps a view's base from being written in place
    if result is None:
        return False
    if all(owned):
        overwrite(out, write, recipes(result), owned=owned, is_one_call=fills_at_once(result))
    else:
        # It would go to new memory in any case, so it can wait.
        rebind(out, Tensor(result))
    return True


def check_fits(op: Elementwise, out: Tensor, values: Sequence[Any], casting: str) -> np.dtype:
    """Refuse an `out` that cannot take `op` of the prepared `values`, or return their dtype."""
    dtype, _ = resolve(op, *map(kind_of, values))
    shape = broadcast_shape(*[x.shape for x in values if type(x) is Tensor])
    check_out(op.name, out, shape, dtype, casting)
    return dtype
