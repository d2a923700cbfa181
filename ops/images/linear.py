"""The linear filters of `scipy.ndimage`. Separable ones are passes along one axis after another."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.core.devices.base import Array
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.images.neighbours import (
    by_scipy,
    chosen_axes,
    delivered,
    image_op,
    on_all_axes,
    output_dtype,
    padding_mode,
    per_axis,
    reaches,
    refuse_gradient,
    scipy_filter,
    with_halo,
)
from distkit.ops.images.sliding import slid
from distkit.ops.linalg.vectors import conjugated

# Windows up to this length are summed term by term, which needs no padded copy.
_SHORT = 32


def _differentiable(
    x: Tensor, weights: Tensor, origins: list[int], dtype: np.dtype, mode: str, cval: Any
) -> Tensor:
    """SciPy's `correlate`, from ops that have gradients."""
    if not x.size:
        return x.astype(dtype)
    wide, how = np.result_type(x.dtype, weights.dtype, np.float32), padding_mode(mode)
    widths = [(k // 2 + origin, (k - 1) // 2 - origin) for k, origin in zip(weights.shape, origins)]
    padded = dk.pad(cast(x, wide), widths, how, constant_values=cval if how == "constant" else None)
    return cast(slid(padded, cast(conjugated(weights), wide), "ndimage", x._data.layout), dtype)


def _weighted(input: Any, weights: Any, axes: Any, origin: Any, flip: bool, *edge: Any) -> Tensor:
    """`edge` is the output, the mode and the constant."""
    (x, weights), (output, mode, cval) = as_tensors(input, weights), edge
    axes = chosen_axes(axes, x.ndim)
    if weights.ndim != len(axes) or not weights.size:
        raise ValueError(
            f"weights must have elements and {len(axes)} axes, not shape {weights.shape}"
        )
    weights = dk.expand_dims(dk.gather(weights), tuple(i for i in range(x.ndim) if i not in axes))
    origins = on_all_axes("origin", origin, axes, x.ndim, 0)
    reach = reaches(weights.shape, origins)
    if flip:
        weights = dk.flip(conjugated(weights))
        origins = [k % 2 - 1 - each for k, each in zip(weights.shape, origins)]
    dtype = output_dtype(
        output, np.result_type(x.dtype, np.complex64) if weights.dtype.kind == "c" else x.dtype
    )
    if needs_grad(x, weights):
        return delivered(_differentiable(x, weights, origins, dtype, mode, cval), output)
    name, options = "correlate", {"weights": weights.detach().numpy(), "origin": origins}
    if len(axes) == 1:
        name, (axis,) = "correlate1d", axes
        options = {"weights": options["weights"].ravel(), "origin": origins[axis], "axis": axis}
    return delivered(by_scipy(name, x, dtype, reach, mode=mode, cval=cval, **options), output)


def _pass(name: str, input: Any, axis: int, reach: int, *edge: Any, **options: Any) -> Tensor:
    """SciPy's filter along one axis. For a gradient, its impulse response gives the weights."""
    from scipy import ndimage

    x, (output, mode, cval) = as_tensor(input), edge
    axis = normalize_axis_index(axis, x.ndim)
    if needs_grad(x):
        impulse = np.eye(1, 2 * reach + 1, reach)[0]
        taps = getattr(ndimage, name)(impulse, mode="constant", **options)
        return _weighted(x, taps, axis, 0, True, *edge)
    dtype = output_dtype(output, x.dtype)
    own = [reach * (i == axis) for i in range(x.ndim)]
    return delivered(
        by_scipy(name, x, dtype, own, axis=axis, mode=mode, cval=cval, **options), output
    )


def _window_sums(padded: np.ndarray, size: int) -> np.ndarray:
    """Along axis 0, from runs that double in length. Each reads only its own window."""
    count = len(padded) - size + 1
    total, runs = np.zeros_like(padded[:count]), padded
    for bit in range(size.bit_length()):
        width = 1 << bit
        if size & width:
            total += runs[size % width :][:count]
        if 2 * width <= size:
            runs = runs[:-width] + runs[width:]
    return total


def _window_means(x: Tensor, size: int, axis: int, origin: int, *edge: Any) -> Tensor:
    """SciPy's running sum would carry a NaN, or a huge value's rounding, to the shard's end."""
    output, mode, cval = edge
    dtype, how = output_dtype(output, x.dtype), padding_mode(mode)
    widths = [(size // 2 + origin, (size - 1) // 2 - origin), *[(0, 0)] * (x.ndim - 1)]
    options = {"constant_values": cval} if how == "constant" else {}
    wide = np.result_type(x.dtype, float)
    short = {"weights": np.ones(size), "axis": axis, "mode": mode, "cval": cval, "origin": origin}
    if x.dtype.kind == "c" != dtype.kind:
        raise TypeError(f"uniform_filter: the output of complex input cannot be {dtype}")

    def sums(slot: Slot, block: Array) -> Array:
        if size <= _SHORT:
            return scipy_filter(slot, block, "correlate1d", wide, short)
        lines = block.swapaxes(0, axis).astype(wide, copy=False)
        return _window_sums(np.pad(lines, widths, how, **options), size).swapaxes(0, axis)

    def kernel(slot: Slot, block: Array) -> Array:
        with np.errstate(all="ignore"):
            means = np.empty(block.shape, dtype)
            return np.divide(sums(slot, block), size, out=means, casting="unsafe")

    reach = [(size // 2 + abs(origin)) * (i == axis) for i in range(x.ndim)]
    return delivered(with_halo(kernel, dtype, reach, mode, x), output)


def _passes(
    x: Tensor, function: Any, passes: list[dict[str, Any]], output: Any, cval: Any
) -> Tensor:
    """As in SciPy, each pass is rounded to the output's dtype."""
    dtype = output_dtype(output, x.dtype)
    for options in passes:
        x = function(x, output=dtype, cval=cval, **options)
    return delivered(x if passes else x.astype(dtype), output)


def _edges(
    input: Any, axis: int, smoothing: list[int], output: Any, mode: Any, cval: Any
) -> Tensor:
    x = as_tensor(input)
    axis, modes = normalize_axis_index(axis, x.ndim), per_axis("mode", mode, range(x.ndim))
    order = [(axis, [-1, 0, 1]), *((i, smoothing) for i in range(x.ndim) if i != axis)]
    passes = [{"axis": i, "weights": weights, "mode": modes[i]} for i, weights in order]
    return _passes(x, correlate1d, passes, output, cval)


def _gaussian_derivatives(
    x: Tensor, sigma: Any, order: int, output: Any, axes: Any, **options: Any
) -> Any:
    """The derivative of this order along each of `axes`."""
    axes, dtype = chosen_axes(axes, x.ndim), output_dtype(output, x.dtype)
    for axis in axes:
        yield gaussian_filter(
            x, sigma, [order * (i == axis) for i in axes], dtype, axes=axes, **options
        )


def _total(x: Tensor, parts: Any) -> Tensor:
    total = None
    for part in parts:
        total = part if total is None else total + part
    return x.copy() if total is None else total


@image_op
def correlate(
    input: Operand,
    weights: Operand,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Each window's sum, weighted by the conjugate of `weights`, which may need a gradient."""
    return _weighted(input, weights, axes, origin, False, output, mode, cval)


@image_op
def convolve(
    input: Operand,
    weights: Operand,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Each window's sum, weighted by the reverse of `weights`."""
    return _weighted(input, weights, axes, origin, True, output, mode, cval)


@image_op
def correlate1d(
    input: Operand,
    weights: Operand,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Tensor:
    """`correlate` along one axis."""
    return _weighted(input, weights, axis, origin, False, output, mode, cval)


@image_op
def convolve1d(
    input: Operand,
    weights: Operand,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Tensor:
    """`convolve` along one axis."""
    return _weighted(input, weights, axis, origin, True, output, mode, cval)


@image_op
def gaussian_filter1d(
    input: Operand,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Tensor:
    """Gaussian smoothing along one axis, or its derivative of this `order`."""
    refuse_gradient("gaussian_filter1d's sigma", sigma)
    reach = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not (sigma > 0 and reach >= 0 and order >= 0):
        raise ValueError(
            f"gaussian_filter1d: sigma={sigma}, radius={reach} or order={order} is out of range"
        )
    # CuPy takes no radius.
    options: Any = {"sigma": float(sigma), "order": order, "truncate": reach / float(sigma)}
    return _pass("gaussian_filter1d", input, axis, reach, output, mode, cval, **options)


@image_op
def gaussian_filter(
    input: Operand,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Tensor:
    """Gaussian smoothing, or its derivatives. Arguments may have a value for each axis."""
    x = as_tensor(input)
    axes, names = chosen_axes(axes, x.ndim), ("sigma", "order", "mode", "radius")
    listed = (per_axis(*pair, axes) for pair in zip(names, (sigma, order, mode, radius)))
    passes = [dict(zip(names, own), axis=i, truncate=truncate) for i, *own in zip(axes, *listed)]
    return _passes(x, gaussian_filter1d, [p for p in passes if p["sigma"] > 1e-15], output, cval)


@image_op
def uniform_filter1d(
    input: Operand,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Tensor:
    """The mean of each window along one axis."""
    x, (reach,), edge = as_tensor(input), reaches([size], [origin]), (output, mode, cval)
    if x.dtype.kind in "biu" and np.isfinite(cval):  # a running sum of integers is exact
        return _pass("uniform_filter1d", x, axis, reach, *edge, size=size, origin=origin)
    if needs_grad(x) or not x.mesh.is_on_cpus:
        return _weighted(x, np.full(size, 1 / size), axis, origin, False, *edge)
    return _window_means(x, operator.index(size), normalize_axis_index(axis, x.ndim), origin, *edge)


@image_op
def uniform_filter(
    input: Operand,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The mean of each window."""
    x = as_tensor(input)
    axes, names = chosen_axes(axes, x.ndim), ("size", "mode", "origin")
    listed = (per_axis(*pair, axes) for pair in zip(names, (size, mode, origin)))
    passes = [dict(zip(names, own), axis=i) for i, *own in zip(axes, *listed)]
    return _passes(x, uniform_filter1d, [p for p in passes if p["size"] > 1], output, cval)


@image_op
def sobel(
    input: Operand, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Tensor:
    """The central difference along `axis`, smoothed by 1, 2, 1 along the others."""
    return _edges(input, axis, [1, 2, 1], output, mode, cval)


@image_op
def prewitt(
    input: Operand, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Tensor:
    """The central difference along `axis`, smoothed by 1, 1, 1 along the others."""
    return _edges(input, axis, [1, 1, 1], output, mode, cval)


@image_op
def laplace(
    input: Operand,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
) -> Tensor:
    """The sum of the second differences."""
    x = as_tensor(input)
    axes, dtype = chosen_axes(axes, x.ndim), output_dtype(output, x.dtype)
    modes = zip(axes, per_axis("mode", mode, axes))
    parts = (correlate1d(x, [1, -2, 1], axis, dtype, own, cval) for axis, own in modes)
    return delivered(_total(x, parts), output)


@image_op
def gaussian_laplace(
    input: Operand,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    truncate: float = 4.0,
    radius: Any = None,
) -> Tensor:
    """The sum of the Gaussian second derivatives."""
    x, options = (
        as_tensor(input),
        {"mode": mode, "cval": cval, "truncate": truncate, "radius": radius},
    )
    return delivered(_total(x, _gaussian_derivatives(x, sigma, 2, output, axes, **options)), output)


@image_op
def gaussian_gradient_magnitude(
    input: Operand,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    truncate: float = 4.0,
    radius: Any = None,
) -> Tensor:
    """The length of the vector of Gaussian first derivatives."""
    x, options = (
        as_tensor(input),
        {"mode": mode, "cval": cval, "truncate": truncate, "radius": radius},
    )
    squares = _total(
        x, (d * d for d in _gaussian_derivatives(x, sigma, 1, output, axes, **options))
    )
    return delivered(cast(dk.sqrt(squares), squares.dtype), output)
