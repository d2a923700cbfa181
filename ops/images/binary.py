"""Binary morphology."""

from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.ops.images.neighbours import (
    chosen_axes,
    delivered,
    image_op,
    on_all_axes,
    output_dtype,
    reaches,
    small_array,
    with_halo,
)

# Iterations between two exchanges of halos.
_ROUND = 16


@image_op
def generate_binary_structure(rank: int, connectivity: int) -> Any:
    """SciPy's: a NumPy mask of the neighbours that are at most `connectivity` steps away."""
    from scipy import ndimage

    return ndimage.generate_binary_structure(rank, connectivity)


def _morphed(
    name: str,
    input: Any,
    structure: Any,
    iterations: int,
    mask: Any,
    output: Any,
    border_value: int,
    origin: Any,
    axes: Any,
) -> Tensor:
    x, dtype = as_tensor(input) != 0, output_dtype(output, bool)
    axes = chosen_axes(axes, x.ndim)
    structure = generate_binary_structure(len(axes), 1) if structure is None else structure
    structure = small_array("structure", structure, axes, x.ndim) != 0
    origins, masks = on_all_axes("origin", origin, axes, x.ndim, 0), []
    reach = reaches(structure.shape, origins)
    if mask is not None:
        mask = as_tensor(mask, x.mesh)
        if mask.shape != x.shape:
            raise ValueError(f"{name}: the mask has shape {mask.shape}, and the input {x.shape}")
        masks = [relayout(mask != 0, x._data.layout)]

    def advanced(x: Tensor, steps: int) -> Tensor:
        def kernel(slot: Slot, block: Array, mask: Array | None = None) -> Array:
            # CuPy lacks SciPy's list of changes, which needs a block that holds the window.
            is_plain = slot.xp is not np or bool(np.less(block.shape, structure.shape).any())
            options = {"border_value": border_value, "origin": origins, "brute_force": is_plain}
            function = getattr(slot.device.scipy("ndimage"), name)
            return function(block, slot.device.put(structure), steps, mask, **options)

        return with_halo(kernel, x.dtype, [steps * each for each in reach], "constant", x, *masks)

    for done in range(0, iterations, _ROUND):
        x = advanced(x, min(_ROUND, iterations - done))
    while iterations < 1 and not dk.array_equal(x, following := advanced(x, _ROUND)):
        x = following
    return delivered(cast(x, dtype), output)


@image_op
def binary_erosion(
    input: Operand,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Tensor:
    """True where all of the structure lies on true elements. `iterations=0` repeats to the end."""
    return _morphed(
        "binary_erosion", input, structure, iterations, mask, output, border_value, origin, axes
    )


@image_op
def binary_dilation(
    input: Operand,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Tensor:
    """True where the reversed structure meets a true element. `iterations=0` repeats to the end."""
    return _morphed(
        "binary_dilation", input, structure, iterations, mask, output, border_value, origin, axes
    )


@image_op
def binary_opening(
    input: Operand,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Tensor:
    """Erosion, then dilation."""
    half = binary_erosion(input, structure, iterations, mask, None, border_value, origin, axes=axes)
    return binary_dilation(
        half, structure, iterations, mask, output, border_value, origin, axes=axes
    )


@image_op
def binary_closing(
    input: Operand,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Tensor:
    """Dilation, then erosion."""
    half = binary_dilation(
        input, structure, iterations, mask, None, border_value, origin, axes=axes
    )
    return binary_erosion(
        half, structure, iterations, mask, output, border_value, origin, axes=axes
    )


@image_op
def binary_propagation(
    input: Operand,
    structure: Any = None,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Tensor:
    """Dilation within `mask`, until nothing changes."""
    return binary_dilation(input, structure, 0, mask, output, border_value, origin, axes=axes)


@image_op
def binary_fill_holes(
    input: Operand, structure: Any = None, output: Any = None, origin: Any = 0, *, axes: Any = None
) -> Tensor:
    """True except for the background that can be reached from the border."""
    background = as_tensor(input) == 0
    outside = binary_propagation(
        dk.zeros_like(background), structure, background, None, 1, origin, axes=axes
    )
    return delivered(cast(~outside, output_dtype(output, bool)), output)


@image_op
def binary_hit_or_miss(
    input: Operand,
    structure1: Any = None,
    structure2: Any = None,
    output: Any = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> Tensor:
    """True where `structure1` lies on true elements and `structure2` on false ones."""
    x = as_tensor(input)
    if structure1 is None:
        structure1 = generate_binary_structure(len(chosen_axes(axes, x.ndim)), 1)
    structure2 = np.logical_not(structure1) if structure2 is None else structure2
    origin2 = origin1 if origin2 is None else origin2
    hits = binary_erosion(x, structure1, origin=origin1, axes=axes)
    misses = binary_erosion(x == 0, structure2, border_value=1, origin=origin2, axes=axes)
    return delivered(cast(hits & misses, output_dtype(output, bool)), output)
