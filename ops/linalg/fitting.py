"""Covariances, correlations and polynomial fits."""

import math
import operator
from typing import Any, Literal

import numpy as np

import distkit as dk
from distkit.core.errors import warn
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.linalg.stacks import resplit
from distkit.ops.linalg.vectors import adjoint


def _variables(m: Tensor, rowvar: bool) -> Tensor:
    """A row for each variable."""
    if m.ndim > 2:
        raise ValueError(f"cov: data must have at most two axes, not shape {m.shape}")
    return m.reshape(1, m.size) if m.ndim < 2 else m if rowvar else m.T


def _weights(name: str, given: Any, x: Tensor) -> Tensor:
    w = cast(as_tensor(given, x.mesh), np.dtype(np.float64))
    if name == "fweights" and not dk.all(w == dk.round(w)):
        raise TypeError("cov: fweights must be whole numbers")
    if w.shape != x.shape[1:]:
        raise RuntimeError(f"cov: {name} of shape {w.shape} do not fit {x.shape[1]} observations")
    if dk.any(w < 0):
        raise ValueError(f"cov: {name} cannot be negative")
    return w


@op
def cov(
    m: Operand,
    y: Operand = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand = None,
    aweights: Operand = None,
    *,
    dtype: DType = None,
) -> Tensor:
    """The covariances of the rows of `m` and `y`, or of their columns unless `rowvar`."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, not {ddof}")
    data = as_tensors(m) if y is None else as_tensors(m, y)
    dtype = np.dtype(dtype or np.result_type(*(x.dtype for x in data), np.float64))
    parts = [_variables(cast(x, dtype), rowvar) for x in data]
    # Split by observations, the shards add up their own products, and no data is replicated.
    parts = [resplit(x, 1) if x.shape[1] >= len(x) else x for x in parts]
    x = parts[0] if y is None else dk.concat(parts)
    ddof = int(not bias) if ddof is None else ddof
    given = {"fweights": fweights, "aweights": aweights}
    weights = {name: _weights(name, w, x) for name, w in given.items() if w is not None}
    if weights:
        w: Any = math.prod(weights.values())
        total = w.sum()
        x = x - cast((x @ w) / total, dtype)[:, None]
        lost = (w * weights["aweights"]).sum() / total if "aweights" in weights else 1
        products, freedom = x @ adjoint(x * w), total - ddof * lost
    else:
        x = x - x.mean(1, keepdims=True)
        products, freedom = x @ adjoint(x), x.shape[1] - ddof
    if freedom <= 0:
        warn("cov: degrees of freedom <= 0", RuntimeWarning)
        freedom = 0.0
    return (products / freedom).squeeze()


@op
def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True, *, dtype: DType = None) -> Tensor:
    """Pearson's correlation coefficients, laid out as in `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spreads = dk.sqrt(gathered(dk.diagonal(c)).real)
    c = c / spreads[:, None] / spreads
    return c.real.clip(-1, 1) + 1j * c.imag.clip(-1, 1) if c.dtype.kind == "c" else c.clip(-1, 1)


@op
def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Tensor:
    """A matrix whose `N` columns are the powers of the vector `x`, the highest first."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander: x must have one axis, not shape {x.shape}")
    count = len(x) if N is None else operator.index(N)
    if count < 0:
        raise ValueError(f"vander: N={N} is negative")
    x = cast(x, np.promote_types(x.dtype, int))
    column = x[:, None]
    factors = [dk.ones_like(column), column.broadcast_to((len(x), max(count - 1, 0)))]
    powers = dk.cumprod(dk.concat(factors, 1), 1)[:, :count]
    return powers if increasing else dk.flip(powers, 1)


@op
def polyval(p: Operand, x: Operand) -> Tensor:
    """The polynomial with the coefficients `p`, the highest power's first, at `x`."""
    p, x = as_tensors(p, x)
    value = dk.zeros_like(x)
    for coefficient in gathered(p) if p.split == 0 else p:
        value = value * x + coefficient
    return value


@op
def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand = None,
    cov: bool | Literal["unscaled"] = False,
) -> Tensor | Any:
    """The coefficients of the least-squares polynomial through `y`, or through each column of it.

    `w`, `full` and `cov` are as in `np.polyfit`.
    """
    x, y = (v + 0.0 for v in as_tensors(x, y))
    if deg < 0:
        raise ValueError(f"polyfit: deg={deg} is negative")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit: x of shape {x.shape} must be a vector as long as y, {y.shape}")
    order = int(deg) + 1
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = vander(x, order)
    if w is not None:
        w = as_tensor(w, x.mesh) + 0.0
        if w.shape != x.shape:
            raise TypeError(f"polyfit: w must have x's shape {x.shape}, not {w.shape}")
        powers, y = powers * w[:, None], y * (w if y.ndim == 1 else w[:, None])
    # Columns of one length make the problem as well conditioned as scaling can.
    scale = dk.sqrt((powers * powers).sum(0))
    powers = powers / scale
    scaled, residuals, rank, s = dk.linalg.lstsq(powers, y, rcond)
    fit = (scaled.T / scale).T
    if full:
        return fit, residuals, rank, s, rcond
    if rank != order:
        warn("polyfit may be poorly conditioned", np.exceptions.RankWarning)
    if not cov:
        return fit
    if cov != "unscaled" and len(x) <= order:
        raise ValueError(f"polyfit: scaling the covariance needs more than {order} points")
    base = dk.linalg.inv(powers.T @ powers) / dk.outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return fit, (base if y.ndim == 1 else base[:, :, None]) * variance
