"""Reductions that multiply, or combine by another associative ufunc."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.engine.fusion.reducing import reduced
from distkit.engine.fusion.scheduler import recipes
from distkit.engine.storage.sharded import Sharded, Slot, accumulator
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import frozen, record
from distkit.ops.elementwise import ufuncs
from distkit.ops.reductions import masked
from distkit.ops.reductions.reducing import Reduction, reduction
from distkit.ops.reductions.scans import neutral_of, running_product, shifted
from distkit.ops.reductions.sums import result_dtype
from distkit.ops.shape.axes import reblocked


def combined(name: str, data: Sharded, over: Reduction) -> Sharded:
    """`data` reduced by the ufunc `name`, for which the order of the operands does not matter."""
    dtype = data.dtype

    def kernel(slot: Slot, block: Array) -> Array:
        if not block.size:
            return slot.xp.full(slot.shape, neutral_of(name, dtype), dtype)
        ufunc = getattr(slot.xp, name)
        return reduced(
            block, over.axes, lambda a: ufunc.reduce(a, axis=over.axes, dtype=dtype), ufunc
        )

    return over.run(dtype, name, kernel, recipes(data) if data.is_streamed else data)


def _product(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    over, saved = reduction(x, axis, keepdims), frozen(x)

    def vjp(grad: Tensor) -> Tensor:
        return _times_the_others(reblocked(grad, over.kept), saved, over.axes)

    return record(combined("multiply", x._data, over), (x, vjp))


def _times_the_others(grad: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`grad` times the product of all other elements. Dividing would fail at a zero."""
    for axis in axes:
        before, after = (
            shifted(running_product(x, axis, way), axis, way, 1).conj() for way in (1, -1)
        )
        grad, x = before * after * grad, _product(x, axis, True)
    return grad


@op(method=True, out="reduction")
def prod(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """The product over `axis`, or all axes. Its gradient is right at zeros too."""
    x = as_tensor(x)
    dtype = result_dtype(np.prod, x.dtype, dtype)
    result = _product(cast(masked.filled(x, where, 1), accumulator(dtype)), axis, keepdims)
    return masked.starting_from(initial, ufuncs.multiply, cast(result, dtype))
