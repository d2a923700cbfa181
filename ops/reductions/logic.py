"""Reductions to a truth value, and comparing whole tensors."""

from typing import Any

import numpy as np

from distkit.engine.fusion.reducing import reduced
from distkit.engine.fusion.scheduler import recipes
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import isclose
from distkit.ops.reductions.masked import filled
from distkit.ops.reductions.reducing import Reduction, reduction

_BOOL = np.dtype(bool)


def _truth(x: Tensor, over: Reduction, name: str, combine: str) -> Tensor:
    def kernel(slot: Slot, block: Any) -> Any:
        both = getattr(slot.xp, combine)
        return reduced(block, over.axes, lambda a: getattr(a, name)(axis=over.axes), both)

    return Tensor(over.run(_BOOL, combine, kernel, recipes(x._data)))


@op(method=True, out="reduction")
def any(
    x: Operand, axis: Ints | None = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    """Whether some element is true, over `axis` or all axes."""
    x = filled(as_tensor(x, borrow=True), where, False)
    over = reduction(x, axis, keepdims)
    return _truth(x, over, "any", "logical_or")


@op(method=True, out="reduction")
def all(
    x: Operand, axis: Ints | None = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    """Whether every element is true, over `axis` or all axes."""
    x = filled(as_tensor(x, borrow=True), where, True)
    over = reduction(x, axis, keepdims)
    return _truth(x, over, "all", "logical_and")


@op
def array_equal(x: Operand, y: Operand, equal_nan: bool = False) -> bool:
    """Whether shapes and all elements are equal: one Python bool, the same on every rank."""
    x, y = (value.detach() for value in as_tensors(x, y, borrow=True))
    if x.shape != y.shape:
        return False
    same = ufuncs.equal(x, y)
    return bool(all(same | ((x != x) & (y != y)) if equal_nan else same))


@op
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere: one Python bool, the same on every rank."""
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))
