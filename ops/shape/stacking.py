"""NumPy's other ways to join tensors. Each adds axes and calls `concat`."""

from typing import Any

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, DType, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.ops.shape.axes import expand_dims, with_ndim
from distkit.ops.shape.joining import concat, listed


def _one_or_all(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _deep(x: Tensor) -> Tensor:
    return x if x.ndim > 2 else expand_dims(with_ndim(x, 2), 2)


@op(view=True)
def atleast_1d(*tensors: Operand) -> Any:
    """Each tensor with at least one axis; a tuple unless there is just one."""
    return _one_or_all([with_ndim(x, 1) for x in as_tensors(*tensors)])


@op(view=True)
def atleast_2d(*tensors: Operand) -> Any:
    """Each tensor with at least two axes. A vector becomes a row."""
    return _one_or_all([with_ndim(x, 2) for x in as_tensors(*tensors)])


@op(view=True)
def atleast_3d(*tensors: Operand) -> Any:
    """Each tensor with at least three axes: (N,) becomes (1, N, 1), and (M, N) (M, N, 1)."""
    return _one_or_all([_deep(x) for x in as_tensors(*tensors)])


@op
def hstack(tensors: Any, *, dtype: DType = None, casting: Casting = "same_kind") -> Tensor:
    """Join along the second axis; vectors end to end."""
    parts = [x if x.ndim else with_ndim(as_tensor(x), 1) for x in listed("hstack", tensors)]
    return concat(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@op
def vstack(tensors: Any, *, dtype: DType = None, casting: Casting = "same_kind") -> Tensor:
    """Join along the first axis; vectors as rows."""
    parts = [x if x.ndim > 1 else with_ndim(as_tensor(x), 2) for x in listed("vstack", tensors)]
    return concat(parts, 0, dtype=dtype, casting=casting)


@op
def dstack(tensors: Any) -> Tensor:
    """Join along the third axis, after `atleast_3d`."""
    return concat([_deep(as_tensor(x)) for x in listed("dstack", tensors)], 2)


@op
def column_stack(tensors: Any) -> Tensor:
    """Join along the second axis; vectors as columns."""
    given = listed("column_stack", tensors)
    return concat([x if x.ndim > 1 else with_ndim(as_tensor(x), 2).T for x in given], 1)


@op
def append(x: Operand, values: Operand, axis: int | None = None) -> Tensor:
    """`values` after `x`, along `axis`; both are flattened unless it is given."""
    return concat([x, values], axis)


@op
def block(blocks: Any) -> Tensor:
    """Assemble nested lists of blocks: the innermost along the last axis, and so on outwards."""
    depth = _depth(blocks)
    leaves = as_tensors(*_leaves(blocks))
    ndim, pending = max(depth, *(x.ndim for x in leaves)), iter(leaves)

    def joined(entry: Any, levels: int) -> Tensor:
        if not levels:
            return with_ndim(next(pending), ndim)
        return concat([joined(inner, levels - 1) for inner in entry], -levels)

    return joined(blocks, depth)


def _leaves(blocks: Any) -> list[Any]:
    return [x for entry in blocks for x in _leaves(entry)] if type(blocks) is list else [blocks]


def _depth(blocks: Any) -> int:
    if type(blocks) is tuple:
        raise TypeError("block: blocks are arranged by lists, not by tuples")
    if type(blocks) is not list:
        return 0
    if not blocks:
        raise ValueError("block: a list of blocks cannot be empty")
    depths = sorted(set(map(_depth, blocks)))
    if len(depths) > 1:
        raise ValueError(f"block: lists must be nested to one depth, not to depths {depths}")
    return depths[0] + 1
