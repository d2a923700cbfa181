"""`scipy.signal`'s convolutions in n dimensions."""

from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.storage.sharded import accumulator
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensors, cast
from distkit.ops.images.neighbours import chosen_axes
from distkit.ops.images.sliding import slid
from distkit.ops.linalg.contraction import LARGE_OPERAND
from distkit.ops.linalg.vectors import conjugated

signal_op = op(namespace="signal", numpy=(), step=False)


def _kept(name: str, a: Tensor, b: Tensor, mode: str, axes: Any) -> list[range]:
    """On each axis, the part of the full convolution that `mode` asks for."""
    if a.ndim != b.ndim or mode not in ("full", "same", "valid"):
        raise ValueError(
            f"{name}: needs equally many axes, and mode 'full', 'same' or 'valid'; got shapes "
            f"{a.shape} and {b.shape}, and {mode!r}"
        )
    gaps = [a.shape[axis] - b.shape[axis] for axis in axes]
    if mode == "valid" and min(gaps, default=0) < 0 < max(gaps, default=0):
        raise ValueError(
            f"{name}: in mode 'valid' one of {a.shape} and {b.shape} must hold the other"
        )
    kept = []
    for axis, (m, n) in enumerate(zip(a.shape, b.shape)):
        full = m + n - 1 if axis in axes else np.broadcast_shapes((m,), (n,))[0]
        length = (
            m if mode == "same" else abs(m - n) + 1 if mode == "valid" and axis in axes else full
        )
        kept.append(range((full - length) // 2, (full - length) // 2 + length))
    return kept


def _by_shards(a: Tensor, b: Tensor, kept: list[range], method: str) -> Tensor:
    """Every rank gets the smaller operand."""
    signal, taps = sorted((a, b), key=lambda x: x.size, reverse=True)
    needed = [range(rows.start - k + 1, rows.stop) for rows, k in zip(kept, taps.shape)]
    inside = signal[tuple(slice(max(rows.start, 0), rows.stop) for rows in needed)]
    widths = [(max(-r.start, 0), max(r.stop - n, 0)) for r, n in zip(needed, signal.shape)]
    is_alike = tuple(map(len, kept)) == signal.shape
    return slid(
        dk.pad(inside, widths), dk.flip(taps), method, signal._data.layout if is_alike else None
    )


def _by_spectra(a: Tensor, b: Tensor, kept: list[range], axes: Any) -> Tensor:
    """Both operands stay split."""
    from scipy.fft import next_fast_len

    is_real = a.dtype.kind != "c"
    there, back = (dk.fft.rfftn, dk.fft.irfftn) if is_real else (dk.fft.fftn, dk.fft.ifftn)
    sizes = [next_fast_len(a.shape[axis] + b.shape[axis] - 1, is_real) for axis in axes]
    whole = back(there(a, sizes, axes) * there(b, sizes, axes), sizes, axes) if axes else a * b
    result = whole[tuple(slice(rows.start, rows.stop) for rows in kept)]
    return (
        relayout(result, a._data.layout)
        if result.shape == a.shape and a.split is not None
        else result
    )


def _scipys_method(a: Tensor, b: Tensor, mode: str) -> Any:
    """Its choice for the whole arrays, which for floats reads only their shapes."""
    from scipy.signal import choose_conv_method

    return choose_conv_method(*(np.broadcast_to(0.0, x.shape) for x in (a, b)), mode)


def _convolved(name: str, a: Tensor, b: Tensor, mode: str, method: str, axes: Any) -> Tensor:
    kept = _kept(name, a, b, mode, axes)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    wanted = np.result_type(a.dtype, b.dtype)
    if not (a.size and b.size):
        return dk.zeros(0, wanted, device=a.mesh)
    a, b = (cast(x, accumulator(wanted)) for x in (a, b))
    smaller = min((b, a), key=lambda x: x.size)
    is_large = smaller.split is not None and smaller.size > LARGE_OPERAND
    is_batch = any(n > 1 for axis, n in enumerate(smaller.shape) if axis not in axes)
    may_transform = method != "direct" and wanted.kind in "fc"
    if is_batch or not a.ndim or (is_large and may_transform):
        return cast(_by_spectra(a, b, kept, axes), wanted)
    if may_transform and not (dk.isfinite(a).all() and dk.isfinite(b).all()):
        # A transform spreads a NaN over all that it is given, so no shard may make its own.
        if method == "auto" and _scipys_method(a, b, mode) == "direct":
            return cast(_by_shards(a, b, kept, "direct"), wanted)
        return cast(_by_spectra(a, b, kept, axes), wanted)
    return cast(_by_shards(a, b, kept, method), wanted)


@signal_op
def convolve(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution of two arrays with equally many axes. The larger stays split."""
    a, b = as_tensors(in1, in2)
    return _convolved("convolve", a, b, mode, method, tuple(range(a.ndim)))


@signal_op
def correlate(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Tensor:
    """`convolve` with `in2` reversed and conjugated."""
    a, b = as_tensors(in1, in2)
    return _convolved("correlate", a, dk.flip(conjugated(b)), mode, method, tuple(range(a.ndim)))


@signal_op
def fftconvolve(in1: Operand, in2: Operand, mode: str = "full", axes: Any = None) -> Tensor:
    """`convolve` by Fourier transforms along `axes`; the other axes broadcast."""
    a, b = (x if x.dtype.kind in "fc" else cast(x, np.dtype(float)) for x in as_tensors(in1, in2))
    # As in SciPy, an axis on which either has length 1 broadcasts too.
    axes = tuple(i for i in chosen_axes(axes, a.ndim) if 1 not in (a.shape[i], *b.shape[i : i + 1]))
    return _convolved("fftconvolve", a, b, mode, "fft", axes)
