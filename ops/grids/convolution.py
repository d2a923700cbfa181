"""`convolve` and `correlate`: windows of the longer vector, times the shorter one."""

from typing import Any, Literal

import distkit as dk
from distkit.ops.core.arguments import Operand
from distkit.ops.core.declaration import op
from distkit.ops.core.movement import gathered
from distkit.ops.core.operands import as_tensors
from distkit.ops.creation import positions
from distkit.ops.linalg.vectors import conjugated
from distkit.tensors import Tensor

Mode = Literal["full", "same", "valid"]


def _vectors(name: str, a: Any, v: Any, mode: str) -> tuple[Tensor, Tensor]:
    a, v = as_tensors(a, v)
    if max(a.ndim, v.ndim) > 1 or not a.size or not v.size:
        raise ValueError(f"{name}: needs vectors with elements, not shapes {a.shape} and {v.shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', not {mode!r}")
    return a.ravel(), v.ravel()


def _slid(signal: Tensor, taps: Tensor, mode: str, lead: int) -> Tensor:
    """The products of `taps` with each window. In mode "same", `lead` zeros go first."""
    reach = len(taps) - 1
    widths = {"full": (reach, reach), "same": (lead, reach - lead), "valid": None}[mode]
    padded, taps = dk.pad(signal, widths) if widths else signal, gathered(taps)
    windows, is_finite = dk.sliding_window_view(padded, len(taps)), dk.isfinite(taps)
    sums = windows @ taps
    if not widths or is_finite.all():
        return sums
    # A NaN or an infinity must not spoil the sums in which it meets only the padding.
    wild, starts = dk.flatnonzero(~is_finite), positions(sums, 0) - widths[0]
    meets = (starts + wild[-1] >= 0) & (starts + wild[0] < len(signal))
    return dk.where(meets, sums, windows @ dk.where(is_finite, taps, 0))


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
