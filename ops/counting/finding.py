"""Where the elements that are not zero lie. Each shard keeps the indices that it finds."""

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.indexing.points import true_positions
from distkit.ops.shape.joining import stack
from distkit.ops.shape.reshaping import ravel


@op(method=True)
def nonzero(x: Operand) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero, in C order."""
    x = as_tensor(x, borrow=True)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d tensor has no indices; use nonzero(x.reshape(1))")
    return tuple(true_positions(x if x.dtype == bool else x != 0))


@op
def flatnonzero(x: Operand) -> Tensor:
    """The places in the flattened `x` of the elements that are not zero."""
    return nonzero(ravel(as_tensor(x, borrow=True) != 0))[0]


@op
def argwhere(x: Operand) -> Tensor:
    """The index of each element that is not zero, as a row."""
    x = as_tensor(x, borrow=True)
    return stack(nonzero(x), 1) if x.ndim else argwhere(ravel(x))[:, :0].copy()
