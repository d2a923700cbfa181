"""Mirror images and quarter turns. Reversing the split axis gives a balanced result."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.shape.axes import moveaxis, swapaxes
from distkit.ops.slicing import flip


@op(view=True)
def flipud(x: Operand) -> Tensor:
    """Reverse the first axis."""
    return flip(x, 0)


@op(view=True)
def fliplr(x: Operand) -> Tensor:
    """Reverse the second axis."""
    return flip(x, 1)


@op(view=True)
def rot90(x: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of two `axes` towards the second."""
    x = as_tensor(x)
    plane = [normalize_axis_index(axis, x.ndim, "rot90") for axis in axes]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ValueError(f"rot90: axes must be two different axes, not {axes}")
    flipped = flip(x, [[], plane[1:], plane, plane[:1]][k % 4])
    return swapaxes(flipped, *plane) if k % 2 else flipped


@op(view=True)
def rollaxis(x: Operand, axis: int, start: int = 0) -> Tensor:
    """Move `axis` so that it lies before the axis `start`."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim, "rollaxis")
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim, "rollaxis")
    return moveaxis(x, axis, start - (axis < start))
