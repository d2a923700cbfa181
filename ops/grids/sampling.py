"""Coordinates of grids, and values between the points of one."""

from typing import Any, Literal

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensors, cast, mesh_of
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.elementwise.functions import from_parts, imag, real, select
from distkit.ops.shape.axes import along_axis


@op(step=False)
def meshgrid(
    *xi: Operand, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Tensor, ...]:
    """Each vector of coordinates, stretched over the whole grid; with `sparse`, ready to broadcast.

    The grids are split along the axis of the first split vector. Tensors are values, so `copy`
    changes nothing, and the grids take no memory until they are written to.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    places = list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = [along_axis(x.ravel(), place, len(xi)) for x, place in zip(as_tensors(*xi), places)]
    layout = broadcast_layout([x._data.layout for x in lines], None, mesh_of(lines).auto_shards)
    return tuple(snapshot(x if sparse else spread(x, layout)) for x in lines)


@op
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Any = None,
    right: Any = None,
    period: float | None = None,
) -> Tensor:
    """The line through the points `(xp, fp)` at `x`, in `x`'s layout; `xp` must rise.

    Beyond the ends it is `left` and `right`, or the last values, unless it has a `period`.
    """
    x, xp, fp = as_tensors(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: xp and fp must be equal vectors, not {xp.shape} and {fp.shape}")
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("interp: x and xp must be real")
    double = np.dtype(np.float64)
    x, xp, fp = cast(x, double), cast(xp, double), cast(fp, np.result_type(fp.dtype, double))
    if period is not None:
        if period == 0:
            raise ValueError("interp: period must not be zero")
        x, (xp, fp), left, right = x % abs(period), _one_period(xp, fp, abs(period)), None, None
    if len(xp) == 1:
        inside = dk.ones_like(x) * fp[0]
    else:
        lower = (dk.searchsorted(xp.detach(), x.detach(), side="right") - 1).clip(0, len(xp) - 2)
        inside = _between(x, xp[lower], xp[lower + 1], fp[lower], fp[lower + 1])
    inside = dk.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return select(x < xp[0], fp[0] if left is None else left, inside)


def _one_period(xp: Tensor, fp: Tensor, period: float) -> tuple[Tensor, Tensor]:
    """The points within one period, in order, and one more beyond each end."""
    xp = xp % period
    order = dk.argsort(xp)
    xp, fp = xp[order], fp[order]
    return dk.concat([xp[-1:] - period, xp, xp[:1] + period]), dk.pad(fp, 1, "wrap")


def _between(x: Tensor, x0: Tensor, x1: Tensor, f0: Tensor, f1: Tensor) -> Tensor:
    """As in NumPy, a point's own value is exact, whatever gap or infinity lies beside it."""
    if f0.dtype.kind == "c":
        return from_parts(*(_between(x, x0, x1, part(f0), part(f1)) for part in (real, imag)))
    with np.errstate(all="ignore"):
        slope = (f1 - f0) / dk.where(x1 == x0, 1, x1 - x0)
        value = (x - x0) * slope + f0
        value = dk.where(dk.isnan(value), (x - x1) * slope + f1, value)
    value = dk.where(dk.isnan(value) & ((x == x0) | (f0 == f1)) & (x == x), f0, value)
    return dk.where(x == x1, f1, value)
