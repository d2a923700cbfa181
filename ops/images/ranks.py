"""Rank filters and grey morphology: SciPy's kernels, with a halo as wide as the footprint."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.images.neighbours import (
    chosen_axes,
    delivered,
    image_op,
    on_all_axes,
    output_dtype,
    reaches,
    refuse_gradient,
    scipy_filter,
    small_array,
    with_halo,
)

# The ways by which an element reaches a result: through the window, or its reverse in a dilation.
_AHEAD, _BACK = "maximum_filter", "grey_dilation"
_WAYS: dict[str, list[list[str]]] = {
    "grey_dilation": [[_BACK]],
    "grey_opening": [[_AHEAD, _BACK]],
    "grey_closing": [[_BACK, _AHEAD]],
    "morphological_gradient": [[_AHEAD], [_BACK]],
    "morphological_laplace": [[_AHEAD], [_BACK], []],
    "white_tophat": [[_AHEAD, _BACK], []],
    "black_tophat": [[_BACK, _AHEAD], []],
}


def _filtered(
    slot: Slot, block: Array, name: str, dtype: np.dtype, shape: Any, options: dict[str, Any]
) -> Array:
    """A NaN gives NaN wherever it is read.

    SciPy's running extremes and heaps lose their order at one, so that later results would
    depend on where the shard began.
    """
    xp, is_nan_outside = slot.xp, bool(np.isnan(options["cval"]))
    if dtype.kind != "f" or not (is_nan_outside or bool(xp.isnan(block).any())):
        return scipy_filter(slot, block, name, dtype, options)
    nans, cval = xp.isnan(block), 0 if is_nan_outside else options["cval"]
    clean = xp.where(nans, block.dtype.type(0), block)
    result = scipy_filter(slot, clean, name, dtype, {**options, "cval": cval})
    flat = {"footprint": options.get("footprint", np.ones(shape, bool)), "cval": is_nan_outside}
    flat |= {key: options[key] for key in ("mode", "origin")}
    for way in _WAYS.get(name, [[_AHEAD]]):
        reached = nans
        for step in way:
            reached = scipy_filter(slot, reached, step, nans.dtype, flat)
        result[reached] = np.nan
    return result


def _windowed(
    name: str,
    input: Any,
    window: Any,
    edge: Any,
    origin: Any,
    axes: Any,
    times: int = 1,
    **options: Any,
) -> Tensor:
    """`window` is the size, the footprint and the structure; `edge` the output, mode and constant.

    The filter applies the window so many `times` in a row.
    """
    x, (size, footprint, structure), (output, mode, cval) = as_tensor(input), window, edge
    axes, shape = chosen_axes(axes, x.ndim), None
    for key, value in (("footprint", footprint), ("structure", structure)):
        if value is not None:
            options[key] = small_array(key, value, axes, x.ndim)
            shape = options[key].shape
    if shape is None:
        if size is None:
            raise ValueError(f"{name}: pass a size or a footprint")
        shape = options["size"] = tuple(on_all_axes("size", size, axes, x.ndim, 1))
    origins = on_all_axes("origin", origin, axes, x.ndim, 0)
    mode = mode if isinstance(mode, str) else on_all_axes("mode", mode, axes, x.ndim, "reflect")
    reach, dtype = [times * each for each in reaches(shape, origins)], output_dtype(output, x.dtype)
    refuse_gradient(name, x)
    options.update(mode=mode, cval=cval, origin=origins)

    def kernel(slot: Slot, block: Array) -> Array:
        return _filtered(slot, block, name, dtype, shape, options)

    return delivered(with_halo(kernel, dtype, reach, mode, x), output)


@image_op
def minimum_filter(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Each window's least value."""
    window, edge = (size, footprint, None), (output, mode, cval)
    return _windowed("minimum_filter", input, window, edge, origin, axes)


@image_op
def maximum_filter(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Each window's greatest value."""
    window, edge = (size, footprint, None), (output, mode, cval)
    return _windowed("maximum_filter", input, window, edge, origin, axes)


@image_op
def median_filter(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Each window's median."""
    window, edge = (size, footprint, None), (output, mode, cval)
    return _windowed("median_filter", input, window, edge, origin, axes)


@image_op
def rank_filter(
    input: Operand,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The value of this rank in each window."""
    window, edge = (size, footprint, None), (output, mode, cval)
    return _windowed("rank_filter", input, window, edge, origin, axes, rank=rank)


@image_op
def percentile_filter(
    input: Operand,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """This percentile of each window."""
    window, edge = (size, footprint, None), (output, mode, cval)
    return _windowed("percentile_filter", input, window, edge, origin, axes, percentile=percentile)


@image_op
def minimum_filter1d(
    input: Operand,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Tensor:
    """`minimum_filter` along one axis."""
    return minimum_filter(input, size, None, output, mode, cval, origin, axes=axis)


@image_op
def maximum_filter1d(
    input: Operand,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Tensor:
    """`maximum_filter` along one axis."""
    return maximum_filter(input, size, None, output, mode, cval, origin, axes=axis)


@image_op
def grey_erosion(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The least of each window less `structure`."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("grey_erosion", input, window, edge, origin, axes)


@image_op
def grey_dilation(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The greatest of each window plus `structure`."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("grey_dilation", input, window, edge, origin, axes)


@image_op
def grey_opening(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Erosion, then dilation."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("grey_opening", input, window, edge, origin, axes, times=2)


@image_op
def grey_closing(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Dilation, then erosion."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("grey_closing", input, window, edge, origin, axes, times=2)


@image_op
def morphological_gradient(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The dilation less the erosion."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("morphological_gradient", input, window, edge, origin, axes)


@image_op
def morphological_laplace(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The dilation plus the erosion, less twice the input."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("morphological_laplace", input, window, edge, origin, axes)


@image_op
def white_tophat(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The input less its opening."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("white_tophat", input, window, edge, origin, axes, times=2)


@image_op
def black_tophat(
    input: Operand,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """The closing less the input."""
    window, edge = (size, footprint, structure), (output, mode, cval)
    return _windowed("black_tophat", input, window, edge, origin, axes, times=2)
