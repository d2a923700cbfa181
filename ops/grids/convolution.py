"""`convolve` and `correlate`: windows of the longer vector, times the shorter one."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensors, cast
from distkit.engine.toolkit.recording import record, unchanged
from distkit.ops.linalg.vectors import conjugated

Mode = Literal["full", "same", "valid"]
Slide = Callable[[Tensor, Tensor], Tensor]


def _vectors(name: str, a: Any, v: Any, mode: str) -> tuple[Tensor, Tensor]:
    a, v = as_tensors(a, v)
    if max(a.ndim, v.ndim) > 1 or not a.size or not v.size:
        raise ValueError(f"{name}: needs vectors with elements, not shapes {a.shape} and {v.shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', not {mode!r}")
    return a.ravel(), v.ravel()


def _slid(signal: Tensor, taps: Tensor, mode: str, lead: int) -> Tensor:
    """The products of `taps` with each window. In mode "same", `lead` zeros go first."""
    reach, taps = len(taps) - 1, gathered(taps)
    widths = {"full": (reach, reach), "same": (lead, reach - lead), "valid": None}[mode]

    def slide(values: Tensor, weights: Tensor) -> Tensor:
        padded = dk.pad(values, widths) if widths else values
        return dk.sliding_window_view(padded, len(weights)) @ weights

    sums = slide(signal, taps)
    if not widths or dk.isfinite(taps).all():
        return sums
    # A tap that is not finite has made NaN of the padding's zeros, which stand for no term at all.
    signal, taps = (cast(x.detach(), sums.dtype) for x in (signal, taps))
    with np.errstate(invalid="ignore"):
        mended = slide(signal, dk.nan_to_num(taps, posinf=1, neginf=-1))
        for values, weights, infinity in _real_products(signal, taps):
            mended = mended + _unbounded_sums(slide, values, weights, infinity, sums.dtype)
    return record(mended._data, (sums, unchanged))


def _real_products(a: Tensor, b: Tensor) -> list[tuple[Tensor, Tensor, complex]]:
    """The real factors that make up `a * b`, each pair with what its product adds if infinite."""
    if a.dtype.kind != "c":
        return [(a, b, math.inf)]
    real, imaginary = complex(math.inf, 0), complex(0, math.inf)
    return [
        (a.real, b.real, real),
        (a.imag, b.imag, -real),
        (a.real, b.imag, imaginary),
        (a.imag, b.real, imaginary),
    ]


def _unbounded_sums(
    slide: Slide, values: Tensor, weights: Tensor, infinity: complex, dtype: np.dtype
) -> Tensor:
    """The sums of the terms whose weight is not finite: infinite if their signs agree, else NaN."""

    def signs(x: Tensor) -> Tensor:
        return (x > 0) * 1.0 - (x < 0)

    is_wild = ~dk.isfinite(weights) * 1.0
    terms = slide(dk.ones_like(values, float), is_wild)
    balance = slide(signs(values), signs(weights) * is_wild)
    nan = complex(0, math.nan) if infinity.imag else math.nan
    outcomes = [dtype.type(each) for each in (0, infinity, -infinity, nan)]
    return dk.select([terms == 0, balance == terms, balance == -terms], outcomes[:3], outcomes[3])


@op
def convolve(a: Operand, v: Operand, mode: Mode = "full") -> Tensor:
    """The convolution of two vectors. The longer stays split, and every rank gets the shorter."""
    signal, taps = sorted(_vectors("convolve", a, v, mode), key=len, reverse=True)
    return _slid(signal, dk.flip(gathered(taps)), mode, len(taps) // 2)


@op
def correlate(a: Operand, v: Operand, mode: Mode = "valid") -> Tensor:
    """The sums of `a[n + k] * conj(v[n])` for each shift `k`; laid out as in `convolve`."""
    a, v = _vectors("correlate", a, v, mode)
    if len(a) >= len(v):
        return _slid(a, conjugated(v), mode, len(v) // 2)
    return _slid(dk.flip(conjugated(v)), dk.flip(gathered(a)), mode, (len(a) - 1) // 2)
