"""Sums of a streamed recipe, read in C order, with the bits that sums.h gives in memory."""

import math

import numpy as np

from distkit.core.layout.layouts import Shape
from distkit.core.layout.tiling import cut_up, extent, full_tile
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.storage import streams

_RUN = 64  # as in sums.h


def sum_in_tiles(recipe: Recipe, out: np.ndarray, axes: Shape, is_along: bool, most: int) -> None:
    """`Recipe.sum_into`. If more than `most` elements lie under a sum, it is not `is_along`."""
    first = next((axis for axis in sorted(axes) if recipe.shape[axis] > 1), len(recipe.shape))
    inner = math.prod(recipe.shape[first:])
    for tile in cut_up(full_tile(recipe.shape[:first]), inner, streams.TILE):
        if inner <= most:
            recipe.tile(tile).loaded().sum_into(out[tile], axes, is_along)
        else:
            out[tile] = _across(recipe.tile(tile), sorted(axes)).reshape(out[tile].shape)


def _across(recipe: Recipe, axes: list[int]) -> np.ndarray:
    """Each sum's open run, and its total so far, are carried from tile to tile."""
    kept = [axis for axis in range(len(recipe.shape)) if axis not in axes]
    lengths, shape = ([recipe.shape[axis] for axis in each] for each in (axes, kept))
    runs, totals = np.empty(shape, recipe.dtype), np.zeros(shape)
    for tile in cut_up(full_tile(recipe.shape), 1, streams.TILE):
        place = tuple(tile[axis] for axis in kept)
        terms = recipe.tile(tile).array().transpose(axes + kept).reshape(-1, *extent(place))
        done = int(np.ravel_multi_index([tile[axis].start for axis in axes], lengths))
        _add(terms, done, runs[place], totals[place])
    if math.prod(lengths) % _RUN:
        totals += runs
    totals[np.isnan(totals)] = np.nan
    return totals


def _add(terms: np.ndarray, done: int, run: np.ndarray, total: np.ndarray) -> None:
    at = 0
    while at < len(terms):
        position, whole = (done + at) % _RUN, (len(terms) - at) // _RUN
        if whole and not position:
            group = terms[at : at + whole * _RUN].reshape(whole, _RUN, *run.shape)
            sums = group[:, 0].copy()
            for step in range(1, _RUN):
                sums += group[:, step]
            for each in sums:
                total += each
            at += whole * _RUN
            continue
        if position:
            run += terms[at]
        else:
            run[...] = terms[at]
        if position == _RUN - 1:
            total += run
        at += 1
