"""The gradient of a reduction by halving, added straight into the array under the windows."""

from collections.abc import Sequence

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape
from distkit.engine.kernels.window import Term, Window, add_terms
from distkit.ops.windows.reducing import Adjoint, Halving, Paces, is_large
from distkit.ops.windows.strided import restrided

Taps = dict[int, Window]  # by the axis that runs along each window


def gradient_by_halving(
    device: Device, rule: Adjoint, arrays: Sequence[Array], shape: Shape, windows: Sequence[Window]
) -> Array | None:
    """The gradient, of `shape`, under windows that were reduced; None if halving would not pay.

    `arrays` are the windows, with their own axes last, and then what `rule.seed` takes, in which
    the reduced axes have length 1.
    """
    (x, *given), taps = arrays, dict(enumerate(windows, len(shape)))
    axes = [axis for axis, length in enumerate(x.shape) if given[0].shape[axis] != length]
    overlapping = {i: w for i, w in taps.items() if w.size > w.step and x.shape[w.axis] > 1}
    joined = {i: w for i, w in overlapping.items() if i in axes or w.axis in axes}
    is_view = all(x.strides[w.axis] == w.step * x.strides[i] for i, w in joined.items())
    if not (axes and is_view and is_large(x)):
        return None
    # Windows that overlap and were not reduced keep their own axes, and are added at the end.
    later = {i: w for i, w in overlapping.items() if i not in joined}
    total, strides = _zeros_under(device, x.shape, shape, rule.dtype, taps, later)
    order, under, paces = _joined(x, joined)
    base = restrided(device.xp, x, under, [x.strides[i] for i in order])
    target = restrided(device.xp, total, under, [strides[i] for i in order])
    halving = Halving(device, base, x.shape, paces, axes)
    with np.errstate(all="ignore"):
        halving.add_gradient(rule, target, *map(halving.as_results, given))
    return add_terms(device, Term.VALUE, [total], shape, [*later.values()]) if later else total


def _zeros_under(
    device: Device, windowed: Shape, shape: Shape, dtype: np.dtype, taps: Taps, later: Taps
) -> tuple[Array, list[int]]:
    """Zeros of `shape`, but expanded for the windows `later`; and the strides of all windows."""
    lengths = list(shape)
    for window in later.values():
        lengths[window.axis] = windowed[window.axis]
    total = device.zeros((*lengths, *(window.size for window in later.values())), dtype)
    strides, expanded = list(total.strides[: len(shape)]), iter(total.strides[len(shape) :])
    for i, window in taps.items():
        strides.append(next(expanded) if i in later else strides[window.axis])
        strides[window.axis] *= 1 if i in later else window.step
    return total, strides


def _joined(x: Array, joined: Taps) -> tuple[list[int], list[int], Paces]:
    """The base in which each tap axis of `joined` also stands for the axis that counts its windows.

    Returns the axes of `x` whose strides it has, its shape, and the paces of `x` over it.
    """
    counting = {window.axis: i for i, window in joined.items()}
    order = [axis for axis, length in enumerate(x.shape) if length > 1 and axis not in counting]
    order.sort(key=lambda axis: -abs(x.strides[axis]))
    shape = [x.shape[axis] for axis in order]
    paces = {axis: (along, 1) for along, axis in enumerate(order)}
    for axis, tap in counting.items():
        along, step = paces[tap][0], joined[tap].step
        paces[axis] = along, step
        shape[along] += (x.shape[axis] - 1) * step
    return order, shape, paces
