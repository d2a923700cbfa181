"""Reductions that pass over NaN, and replacing what is not finite."""

from typing import Any

import numpy as np

from distkit.core.devices.dtypes import FLOATS, INEXACT, dtype_of, float_limits
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import fresh, needs_grad
from distkit.engine.toolkit.writing import check_writable, rebind
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import extremes, imag, real, select
from distkit.ops.reductions import masked
from distkit.ops.reductions.products import combined, prod
from distkit.ops.reductions.reducing import reduction
from distkit.ops.reductions.scans import cumprod, cumsum
from distkit.ops.reductions.variance import spread_of


def _has_nan(x: Tensor) -> bool:
    return x.dtype.kind in INEXACT


def _replaced(x: Any, value: Any) -> Tensor:
    x = as_tensor(x)
    return select(ufuncs.isnan(x), x.dtype.type(value), x) if _has_nan(x) else x


def _present(x: Tensor, where: Any) -> Any:
    """`where`, less the places of NaNs."""
    if not _has_nan(x):
        return where
    return x == x if where is True else (x == x) & masked.mask_for(x, where)


def _require_inexact(x: Tensor, dtype: Any) -> None:
    if _has_nan(x) and dtype is not None and dtype_of(dtype).kind not in INEXACT:
        raise TypeError(f"if x is inexact, then dtype must be inexact, not {dtype_of(dtype)}")


@op(out="reduction")
def nansum(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """`sum`, with NaN as 0."""
    return masked.total(_replaced(x, 0), axis, dtype, keepdims, initial, where)


@op(out="reduction")
def nanprod(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """`prod`, with NaN as 1."""
    return prod(_replaced(x, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@op(out="unsafe")
def nancumsum(x: Operand, axis: int | None = None, dtype: DType = None) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return cumsum(_replaced(x, 0), axis, dtype)


@op(out="unsafe")
def nancumprod(x: Operand, axis: int | None = None, dtype: DType = None) -> Tensor:
    """`cumprod`, with NaN as 1."""
    return cumprod(_replaced(x, 1), axis, dtype)


@op(out="reduction")
def nanmean(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Tensor:
    """The mean of what is not NaN; NaN where there is nothing else."""
    x = as_tensor(x)
    _require_inexact(x, dtype)
    return x.mean(axis, dtype, keepdims=keepdims, where=_present(x, where))


def _unbounded(x: Tensor) -> float:
    """What NumPy's `nanvar` gives where no degree of freedom is left."""
    return np.nan if _has_nan(x) else np.inf


@op(out="reduction")
def nanvar(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Operand = None,
    correction: float | None = None,
) -> Tensor:
    """The variance of what is not NaN."""
    x, ddof = as_tensor(x), masked.lost_freedom(ddof, correction)
    _require_inexact(x, dtype)
    return spread_of(x, axis, dtype, ddof, keepdims, _present(x, where), mean, False, _unbounded(x))


@op(out="reduction")
def nanstd(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Operand = None,
    correction: float | None = None,
) -> Tensor:
    """The square root of `nanvar`."""
    x, ddof = as_tensor(x), masked.lost_freedom(ddof, correction)
    _require_inexact(x, dtype)
    return spread_of(x, axis, dtype, ddof, keepdims, _present(x, where), mean, True, _unbounded(x))


def _never_chosen(name: str, x: Tensor) -> Any:
    return extremes(x.dtype)[name == "min"]


def best_present(name: str, x: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Tensor:
    """The "min" or "max" of what is not NaN; NaN where there is nothing else."""
    x = as_tensor(x)
    over = reduction(x, axis, keepdims)
    if over.count and where is True and initial is None and not needs_grad(x):
        return Tensor(combined(f"f{name}", x._data, over))
    choose = getattr(_replaced(x, _never_chosen(name, x)), name)
    if not _has_nan(x):
        return choose(axis, keepdims=keepdims, initial=initial, where=where)
    loser = None if initial is None else _never_chosen(name, x)
    best = choose(axis, keepdims=keepdims, initial=loser, where=where)
    best = select(_present(x, where).any(axis, keepdims=keepdims), best, x.dtype.type(np.nan))
    return masked.starting_from(initial, getattr(ufuncs, f"f{name}"), best)


def warned_of_nan(result: Tensor) -> Tensor:
    masked.warn_where(ufuncs.isnan(result), "All-NaN slice encountered")
    return result


@op(out="reduction")
def nanmin(
    x: Operand,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """The least value that is not NaN; NaN where there is none."""
    return warned_of_nan(best_present("min", x, axis, keepdims, initial, where))


@op(out="reduction")
def nanmax(
    x: Operand,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Any = True,
) -> Tensor:
    """The greatest value that is not NaN; NaN where there is none."""
    return warned_of_nan(best_present("max", x, axis, keepdims, initial, where))


def _position(name: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x).detach()
    reduction(x, axis, keepdims).require_elements(f"nanarg{name}")
    if _has_nan(x) and ufuncs.isnan(x).all(axis).any():
        raise ValueError(f"nanarg{name}: All-NaN slice encountered")
    return getattr(_replaced(x, _never_chosen(name, x)), f"arg{name}")(axis, keepdims=keepdims)


@op(out="unsafe")
def nanargmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin`, passing over NaN. A slice of nothing else is a ValueError, on every rank."""
    return _position("min", x, axis, keepdims)


@op(out="unsafe")
def nanargmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax`, passing over NaN. A slice of nothing else is a ValueError, on every rank."""
    return _position("max", x, axis, keepdims)


def _finite(x: Tensor, nan: Any, posinf: Any, neginf: Any) -> Tensor:
    limits = float_limits(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    result = x
    for found, value in ((x != x, nan), (x == np.inf, high), (x == -np.inf, low)):
        result = select(found, cast(as_tensor(value, x.mesh), x.dtype), result)
    return result


@op
def nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand = None,
    neginf: Operand = None,
) -> Tensor:
    """`x` with `nan` for NaN, and the largest finite numbers, or those given, for infinities."""
    x = result = as_tensor(x)
    if x.dtype.kind == "c":
        parts = [_finite(part(x), nan, posinf, neginf) for part in (real, imag)]
        result = parts[0] + 1j * parts[1]
    elif x.dtype.kind in FLOATS:
        result = _finite(x, nan, posinf, neginf)
    if copy:
        return fresh(result, x)
    check_writable("nan_to_num", x)
    return rebind(x, result)
