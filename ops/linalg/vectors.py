"""Products of vectors, and others that are compositions of `multiply` and `tensordot`."""

from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand
from distkit.engine.toolkit.broadcasting import aligned, broadcast_layout
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.engine.toolkit.results import delivered


def conjugated(x: Tensor) -> Tensor:
    """Unlike the ufunc, this neither copies real numbers nor makes integers of bools."""
    return dk.conj(x) if x.dtype.kind == "c" else x


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return conjugated(x).swapaxes(-1, -2)


@op(view=True)
def matrix_transpose(x: Operand) -> Tensor:
    """Exchange the last two axes."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: x must have at least two axes, not shape {x.shape}")
    return x.swapaxes(-1, -2)


@op
def vecdot(
    x1: Operand, x2: Operand, out: Tensor | None = None, *, axis: int = -1, dtype: DType = None
) -> Tensor:
    """The sum of `conj(x1) * x2` along `axis`; the other axes broadcast."""
    a, b = as_tensors(x1, x2)
    if not a.ndim or not b.ndim or a.moveaxis(axis, 0).shape[0] != b.moveaxis(axis, 0).shape[0]:
        raise ValueError(f"vecdot: shapes {a.shape} and {b.shape} do not match on axis {axis}")
    a, b = (x.moveaxis(axis, -1).astype(dtype or x.dtype, copy=False) for x in (a, b))
    terms = conjugated(a) * b
    return delivered("vecdot", terms.sum(-1, dtype=terms.dtype), out, core=0)


@op
def matvec(x1: Operand, x2: Operand, out: Tensor | None = None) -> Tensor:
    """Each matrix of `x1` times each vector of `x2`."""
    a, b = as_tensors(x1, x2)
    if a.ndim < 2 or not b.ndim:
        raise ValueError(f"matvec: shapes {a.shape} and {b.shape} are not matrices and vectors")
    return delivered("matvec", (a @ b[..., None]).squeeze(-1), out, core=1)


@op
def vecmat(x1: Operand, x2: Operand, out: Tensor | None = None) -> Tensor:
    """Each conjugated vector of `x1` times each matrix of `x2`."""
    a, b = as_tensors(x1, x2)
    return matvec(matrix_transpose(b), conjugated(a), out)


@op
def vdot(a: Operand, b: Operand) -> Tensor:
    """The sum of `conj(a) * b` over the flattened operands."""
    a, b = as_tensors(a, b)
    if a.size != b.size:
        raise ValueError(f"vdot: shapes {a.shape} and {b.shape} differ in size")
    if a.shape != b.shape:
        a, b = a.ravel(), b.ravel()
    return dk.tensordot(conjugated(a), b, a.ndim)


@op
def inner(a: Operand, b: Operand) -> Tensor:
    """Sum products over the last axis of both."""
    a, b = as_tensors(a, b)
    return dk.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@op
def outer(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    """The matrix of `a[i] * b[j]`, for the flattened operands."""
    a, b = as_tensors(a, b)
    rows, columns = a.ravel()[:, None], b.ravel()
    # The first operand's split axis is kept, and the other operand goes to every rank.
    return delivered("outer", rows * columns if a.size >= b.size else columns * rows, out, core=0)


@op
def kron(a: Operand, b: Operand) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`."""
    a, b = as_tensors(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = (x.expand_dims(tuple(range(ndim - x.ndim))) for x in (a, b))
    coarse = a.expand_dims(tuple(range(1, 2 * ndim, 2)))
    fine = b.expand_dims(tuple(range(0, 2 * ndim, 2)))
    blocks = coarse * fine if a.size >= b.size else fine * coarse
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape)])


@op
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross product of vectors with 3 components, or 2 and a zero; `axis` sets all three."""
    a, b = as_tensors(a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not a.ndim or not b.ndim:
        raise ValueError("cross: both operands must have at least one axis")
    a, b = a.moveaxis(axisa, -1), b.moveaxis(axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross: vectors have 2 or 3 components, not {a.shape[-1], b.shape[-1]}")
    if a.shape[-1] == b.shape[-1] == 2:
        return (a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]).squeeze(-1)
    a, b = (dk.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (a, b))
    layout = broadcast_layout([a._data.layout, b._data.layout])
    a, b = aligned(a, layout), aligned(b, layout)
    product = a.roll(-1, -1) * b.roll(1, -1) - a.roll(1, -1) * b.roll(-1, -1)
    return product.moveaxis(-1, normalize_axis_index(axisc, product.ndim, "cross"))
