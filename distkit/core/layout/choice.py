"""The layout that `distkit.numpy` gives a new array. It follows from the shape alone."""

import math
from collections.abc import Iterable

from distkit.core.layout.layouts import Layout, Shape, balanced

SMALL = 1 << 16  # up to this many elements, messages cost more than sharing the work saves
_SHORT = 16  # an axis below this length holds components, such as x, y and z
_DOMINANT = 8


def chosen_axis(shape: Shape) -> int | None:
    """The axis to split; None for a small array.

    Programs loop over leading axes and sum over the last, so the one before the last is left
    whole least often. Counting from the end also lets arrays that broadcast together agree.
    """
    if math.prod(shape) <= SMALL:
        return None
    longest, *others = sorted(range(len(shape)), key=lambda axis: -shape[axis])
    long = [axis for axis, length in enumerate(shape) if length >= _SHORT]
    if len(long) < 2 or shape[longest] > _DOMINANT * shape[others[0]]:
        return longest
    return long[-2]


def chosen_layout(shape: Shape, num_shards: int) -> Layout:
    return balanced(shape, chosen_axis(shape), num_shards)


def grown(result: Layout, operands: Iterable[Layout], num_shards: int) -> Layout:
    """`result`, but split if it is large and made of small operands, and there are `num_shards`.

    An operand that is large and replicated is so on purpose, and its results stay like it.
    """
    if not num_shards or result.size <= SMALL or not result.is_replicated:
        return result
    is_new = all(operand.size <= SMALL for operand in operands)
    return chosen_layout(result.shape, num_shards) if is_new else result
