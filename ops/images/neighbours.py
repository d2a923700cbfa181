"""What the filters share: SciPy's arguments, and its kernels on shards with a halo."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distkit.core.devices.base import Array
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.interop.halos import Job

image_op = op(namespace="ndimage", numpy=(), step=False)

# SciPy's boundary modes, each with its name in `pad`.
MODES = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}


def padding_mode(mode: Any) -> Any:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode={mode!r} is not one of {', '.join(MODES)}")
    return MODES[mode]


def chosen_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axes is None else normalize_axis_tuple(axes, ndim, "axes")


def per_axis(name: str, value: Any, axes: Sequence[int]) -> list[Any]:
    """One value, or one for each of `axes`."""
    values = [value] * len(axes) if not np.ndim(value) else list(value)
    if len(values) != len(axes):
        raise ValueError(f"{name} must have one value, or one for each of {len(axes)} axes")
    return values


def on_all_axes(name: str, value: Any, axes: Sequence[int], ndim: int, other: Any) -> list[Any]:
    given = dict(zip(axes, per_axis(name, value, axes)))
    return [given.get(axis, other) for axis in range(ndim)]


def small_array(name: str, value: Any, axes: Sequence[int], ndim: int) -> np.ndarray:
    """A footprint or a structure on the host, with length 1 on the axes that are not filtered."""
    array = value.numpy() if type(value) is Tensor else np.asarray(value)
    if array.ndim != len(axes) or not array.size:
        raise ValueError(f"{name} must have elements and {len(axes)} axes, not shape {array.shape}")
    return np.expand_dims(array, [axis for axis in range(ndim) if axis not in axes])


def reaches(shape: Sequence[int], origins: Sequence[int]) -> list[int]:
    """On each axis, how far a window of this shape extends from its element, to either side."""
    for size, origin in zip(shape, origins):
        if size < 1 or not -(size // 2) <= operator.index(origin) <= (size - 1) // 2:
            raise ValueError(f"a filter of size {size} cannot have its origin at {origin}")
    return [size // 2 + abs(origin) for size, origin in zip(shape, origins)]


def output_dtype(output: Any, default: Any) -> np.dtype:
    if isinstance(output, np.ndarray):
        raise TypeError("output must be a tensor or a dtype, not a NumPy array")
    return checked_dtype(
        default if output is None else output.dtype if type(output) is Tensor else output
    )


def delivered(result: Tensor, output: Any) -> Tensor:
    """`result`, written to `output` if that is a tensor."""
    if type(output) is not Tensor:
        return result
    if output.shape != result.shape:
        raise ValueError(f"output has shape {output.shape}, and the result {result.shape}")
    output[...] = result
    return output


def refuse_gradient(name: str, *operands: Any) -> None:
    if needs_grad(*operands):
        raise TypeError(f"{name} has no gradient; call it under no_grad, or on detached tensors")


def with_halo(
    kernel: Callable[..., Array],
    dtype: np.dtype,
    reach: Sequence[int],
    mode: Any,
    *operands: Tensor,
) -> Tensor:
    """`kernel(slot, *blocks)` on shards with `reach` more rows, less those rows.

    A halo ends where the array does, so there the kernel's own boundary mode is the right one.
    Only "wrap" needs rows from the other end. `mode` is one for all axes, or a list.
    """
    x = operands[0]
    if not x.size:
        return Tensor(compute(x.mesh, x._data.layout, dtype, Slot.zeros, dtype))
    modes = [padding_mode(each) for each in per_axis("mode", mode, range(x.ndim))]
    halo = 0 if x.split is None else reach[x.split]
    job = Job(x.mesh, x._data.layout, halo, bool(halo) and modes[x.split or 0] == "wrap")

    def trimmed(slot: Slot, *blocks: Array) -> Array:
        return (
            kernel(slot, *blocks)[job.own_rows(slot, x.split)] if slot.size else slot.empty(dtype)
        )

    blocks = [job.extended(Tensor(each._data))._data for each in operands]
    return Tensor(compute(x.mesh, job.layout, dtype, trimmed, *blocks))


def scipy_filter(
    slot: Slot, block: Array, name: str, dtype: np.dtype, options: dict[str, Any]
) -> Array:
    """The filter of `scipy.ndimage` with this name, or CuPy's, on one block."""
    here = {k: slot.device.put(v) if type(v) is np.ndarray else v for k, v in options.items()}
    return getattr(slot.device.scipy("ndimage"), name)(block, output=dtype, **here)


def by_scipy(name: str, x: Tensor, dtype: np.dtype, reach: Sequence[int], **options: Any) -> Tensor:
    """`scipy_filter` on every shard."""
    refuse_gradient(name, x)

    def kernel(slot: Slot, block: Array) -> Array:
        return scipy_filter(slot, block, name, dtype, options)

    return with_halo(kernel, dtype, reach, options["mode"], x)
