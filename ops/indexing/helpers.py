"""Functions that make indices: of a whole grid, a cross product, a diagonal or a triangle."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Indices, Ints, Operand, checked_shape
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.creation import arange, positions
from distkit.ops.indexing.points import INDEX
from distkit.ops.shape.axes import along_axis


def _crossed(lines: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(along_axis(x, axis, len(lines)) for axis, x in enumerate(lines))


@op
def indices(
    dimensions: Ints, dtype: DType = int, sparse: bool = False, *, split: int | None = None
) -> Any:
    """Each point's index along each axis of a grid: stacked, or with `sparse`, ready to broadcast.

    `split` names an axis of the grid, which in the stack is one further on.
    """
    shape = checked_shape(dimensions)
    along = None if split is None else normalize_axis_index(split, len(shape), "indices")
    lines = [arange(n, split=0 if axis == along else None) for axis, n in enumerate(shape)]
    grids = _crossed([line.astype(dtype) for line in lines])
    if sparse:
        return grids
    return dk.stack(dk.broadcast_arrays(*grids)) if shape else dk.zeros(0, dtype)


@op(step=False)
def fromfunction(
    function: Callable[..., Any], shape: Ints, *, dtype: DType = float, split: int | None = None
) -> Any:
    """What `function` returns for one tensor of indices per axis. It is called once."""
    grids = indices(shape, dtype, sparse=True, split=split)
    return function(*dk.broadcast_arrays(*grids)) if grids else function()


@op(step=False)
def ix_(*sequences: Indices) -> tuple[Tensor, ...]:
    """Indices that pick every combination of the rows that the vectors or masks name."""
    lines = list(as_tensors(*sequences))
    for axis, line in enumerate(lines):
        if line.ndim != 1:
            raise ValueError(f"ix_: each index must have one axis, not shape {line.shape}")
        if line.dtype == bool:
            lines[axis] = dk.flatnonzero(line)
        elif not line.size and not hasattr(sequences[axis], "dtype"):
            lines[axis] = cast(line, INDEX)
    return _crossed(lines)


@op
def diag_indices(n: int, ndim: int = 2, *, split: int | None = None) -> tuple[Tensor, ...]:
    """The indices of the main diagonal of `ndim` axes of length `n`."""
    return (arange(n, split=split),) * operator.index(ndim)


@op
def diag_indices_from(x: Operand) -> tuple[Tensor, ...]:
    """`diag_indices` for the shape of `x`; split if `x` is."""
    x = as_tensor(x)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(f"diag_indices_from: needs two or more equal axes, not shape {x.shape}")
    return (positions(x, x.split or 0),) * x.ndim


@op
def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, split: int | None = None
) -> tuple[Tensor, ...]:
    """The rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return dk.nonzero(dk.tri(n, m, k, bool, split=split))


@op
def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, split: int | None = None
) -> tuple[Tensor, ...]:
    """The rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return dk.nonzero(~dk.tri(n, m, k - 1, bool, split=split))


def _all_of_matrix(name: str, x: Any) -> Tensor:
    if np.ndim(x) != 2:
        raise ValueError(f"{name}: needs a matrix, not shape {np.shape(x)}")
    return dk.ones_like(x, bool)


@op
def tril_indices_from(x: Operand, k: int = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape of `x`; split if `x` is."""
    return dk.nonzero(dk.tril(_all_of_matrix("tril_indices_from", x), k))


@op
def triu_indices_from(x: Operand, k: int = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape of `x`; split if `x` is."""
    return dk.nonzero(dk.triu(_all_of_matrix("triu_indices_from", x), k))


@op
def mask_indices(
    n: int, mask_func: Callable[..., Any], k: Any = 0, *, split: int | None = None
) -> tuple[Tensor, ...]:
    """The indices that a function such as `triu` leaves of an `n` by `n` matrix."""
    return dk.nonzero(mask_func(dk.ones((n, n), int, split=split), k))
