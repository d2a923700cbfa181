"""Reductions of a block or of its recipe, which is never computed whole.

A large C-ordered block is summed in the same order as a recipe, which follows from the shape and
the axes alone. So a sum has the same bits whether or not its operand was finished.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape
from distkit.core.layout.tiling import cut_up, extent, full_tile
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.fusion.streamed_sums import sum_in_tiles
from distkit.engine.storage import streams
from distkit.engine.storage.summing import block_sum, carrier

# Elements computed at a time: what stays in a CPU's cache, and what is worth a GPU's launch.
SLAB = {"cpu": 1 << 17, "cuda": 1 << 24}
_LANES = 64  # as in sums.h. With fewer elements side by side, a tile is not worth its set-up.
_WIDENED = 512  # a few sums are each split, to make about so many
# The first and the last rows of a long sum are added apart from the rest. The segments of shifted
# operands end there, so only those rows have to be put together first.
_EDGE_SHARE, _EDGES_FROM = 32, 1 << 18
# Sums over more elements are made of pieces, so that a stream can be read one piece at a time.
PIECE = 1 << 22
_SQUARES = 1 << 20


def large_sum(device: Device, block: Any, axes: Shape, dtype: np.dtype, split: int | None) -> Array:
    """The sum over `axes` of a large block or a recipe. `split` is its array's split axis."""
    if type(block) is not Recipe and (not block.flags.c_contiguous or dtype.kind not in "fc"):
        return block_sum(device.xp, block, axes, dtype)
    recipe = Recipe.of(device, block)
    if not axes or not recipe.size:
        return block_sum(device.xp, recipe.array(), axes, dtype)
    if device.kind != "cpu" or dtype != recipe.dtype or dtype.char not in "fd":
        return _in_slabs_by_numpy(recipe, axes, dtype)
    if split not in axes or split is None or recipe.size < _EDGES_FROM or recipe.shape[split] < 3:
        return _by_engine(recipe, axes, dtype)
    length = recipe.shape[split]
    edge = -(-length // _EDGE_SHARE)
    parts = itertools.pairwise((0, edge, length - edge, length))
    sums = [_by_engine(recipe.rows(split, *part), axes, np.dtype(float)) for part in parts]
    return np.add.reduce(sums).astype(dtype, copy=False)


def _reduced(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _by_engine(recipe: Recipe, axes: Shape, dtype: np.dtype) -> Array:
    shape, kept = recipe.shape, _reduced(recipe.shape, axes)
    last_kept = max((axis for axis, length in enumerate(kept) if length > 1), default=-1)
    is_along = math.prod(shape[last_kept + 1 :]) >= _LANES
    count, longest = math.prod(kept), max(axes, key=shape.__getitem__)
    first = next((axis for axis in sorted(axes) if shape[axis] > 1), len(shape))
    inner = math.prod(shape[first:]) if count >= _LANES else recipe.size
    if inner > PIECE and (is_along or count < _LANES):
        ends = [*range(0, shape[first], max(PIECE * shape[first] // inner, 1)), shape[first]]
        total = np.zeros(kept)
        for rows in itertools.pairwise(ends):
            total += _by_engine(recipe.rows(first, *rows), axes, total.dtype)
        return total.astype(dtype, copy=False)
    if recipe.streams and recipe.size > PIECE:
        sum_in_tiles(recipe, sums := np.empty(kept, dtype), axes, is_along, PIECE)
        return sums
    recipe, lanes = recipe.loaded(), _WIDENED // count
    if is_along or count >= _LANES or shape[longest] < 2 * lanes:
        return recipe.sum_into(np.empty(kept, dtype), axes, is_along)
    covered = shape[longest] // lanes * lanes
    wide = recipe.rows(longest, 0, covered).grouped(longest, lanes)
    moved = [axis + (axis > longest) for axis in axes]
    sums = wide.sum_into(np.empty(_reduced(wide.shape, moved)), moved, False)
    total = np.add.reduce(sums, longest + 1)
    if covered < shape[longest]:
        total += recipe.rows(longest, covered, shape[longest]).sum_into(np.empty(kept), axes, False)
    return total.astype(dtype, copy=False)


def _in_slabs_by_numpy(recipe: Recipe, axes: Shape, dtype: np.dtype) -> Array:
    xp, wide = recipe.device.xp, carrier(dtype, recipe.size)

    def add(slab: Array) -> Array:
        # A slab of a block need not be C-ordered, as that of a recipe is.
        total = block_sum(xp, xp.ascontiguousarray(slab).reshape(slab.shape), axes, dtype)
        return xp.asarray(total).astype(wide, copy=False)

    return in_slabs(recipe, axes, add, xp.add).astype(dtype, copy=False)


def in_slabs(
    recipe: Recipe, axes: Shape, reduce: Callable[[Array], Array], combine: Any = None
) -> Array:
    """`reduce` of the values, a slab at a time. The result has length 1 on `axes`.

    Slabs are cut along `axes` only if there is a ufunc to `combine` their results. Without one,
    terms are met in the order that they have in the whole: a slab that was small, or had lost an
    axis, would go to another loop.
    """
    xp, shape, room = recipe.device.xp, recipe.shape, SLAB[recipe.device.kind]
    least = 1 if combine else 2
    free = [i for i, n in enumerate(shape) if n >= 2 * least and (combine or i not in axes)]
    if recipe.size <= room or not free:
        return xp.asarray(reduce(recipe.array())).reshape(_reduced(shape, axes))
    axis = free[0]
    total: Any = None
    length = shape[axis]
    count = min(math.ceil(length / max(room * length // recipe.size, 1)), length // least)
    for start, stop, slab in _slabs(recipe, axis, [length * i // count for i in range(count + 1)]):
        part = in_slabs(slab, axes, reduce, combine)
        if axis in axes:
            total = part if total is None else combine(total, part)
            continue
        total = recipe.device.empty(_reduced(shape, axes), part.dtype) if total is None else total
        total[(slice(None),) * axis + (slice(start, stop),)] = part
    return total


def _slabs(recipe: Recipe, axis: int, ends: list[int]) -> Iterator[tuple[int, int, Recipe]]:
    """The rows between `ends`. A stream is read for several slabs at once."""
    size, most = recipe.size // (len(ends) - 1), streams.TILE
    at_once = max(most // size, 1) if recipe.streams else len(ends)
    for i in range(0, len(ends) - 1, at_once):
        own = ends[i : i + at_once + 1]
        held = recipe.rows(axis, own[0], own[-1])
        held = held.loaded() if size <= most else held
        for start, stop in itertools.pairwise(own):
            yield start, stop, held.rows(axis, start - own[0], stop - own[0])


def squares_in_tiles(recipe: Recipe, axes: Shape, middle: Array) -> Array:
    """The sums of squares about `middle`, which has length 1 on `axes`, in double precision."""
    xp, total = recipe.device.xp, recipe.device.zeros(middle.shape, np.dtype(float))
    for tile in cut_up(full_tile(recipe.shape), 1, _SQUARES):
        place = tuple(slice(None) if axis in axes else side for axis, side in enumerate(tile))
        gaps = recipe.device.empty(extent(tile), middle.dtype)
        xp.square(xp.subtract(recipe.tile(tile).array(), middle[place], out=gaps), out=gaps)
        total[place] += xp.asarray(block_sum(xp, gaps, axes, gaps.dtype)).reshape(
            total[place].shape
        )
    return total


def reduced(block: Any, axes: Shape, reduce: Callable[[Array], Array], combine: Any) -> Array:
    """`reduce` of a block or a recipe, where the order of the terms does not matter."""
    if type(block) is not Recipe:
        return reduce(block)
    result = in_slabs(block, axes, reduce, combine)
    # But which of two zeros or two NaNs is the greater does depend on it.
    is_cut = combine and not block.streams and block.size > SLAB[block.device.kind]
    if is_cut and result.dtype.kind in "fc" and not (abs(result) > 0).all():
        return in_slabs(block, axes, reduce)
    return result
