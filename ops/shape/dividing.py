"""Dividing a tensor into several tensors. To cut one into shards, see ops/splitting.py."""

import operator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.layout.layouts import balanced, with_length
from distkit.core.layout.plans import full_box
from distkit.core.layout.spans import even_spans
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.stages import Picked
from distkit.engine.toolkit.views import viewed
from distkit.ops.interop.export import refuse_hidden_gather
from distkit.ops.slicing import boxed_view


def _rows(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return boxed_view(x, with_length(full_box(x.shape), axis, range(x.shape[axis])[start:stop]))


def _divided(name: str, x: Any, cuts: Any, axis: int, is_even: bool = True) -> list[Tensor]:
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim, name)
    cuts = cuts.tolist() if type(cuts) is Tensor else cuts
    if np.ndim(cuts):
        return [_rows(x, axis, *ends) for ends in pairwise([0, *map(operator.index, cuts), None])]
    length, count = x.shape[axis], int(cuts)
    if count < 1:
        raise ValueError(f"{name}: the number of sections must be at least 1, not {count}")
    if is_even and length % count:
        raise ValueError(
            f"{name}: {count} sections are no equal division of length {length}; use array_split"
        )
    spans = even_spans(length, count)
    return [_rows(x, axis, *ends) for ends in zip(spans.starts, spans.stops)]


@op(view=True)
def array_split(x: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """A list of slices along `axis`: so many, of nearly one length, or between these indices.

    As with any slice no data moves. `split_data` is what cuts one tensor into shards.
    """
    return _divided("array_split", x, indices_or_sections, axis, is_even=False)


@op(view=True)
def split(x: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`array_split`, but a number of sections must divide the axis."""
    return _divided("split", x, indices_or_sections, axis)


def _with_axes(name: str, x: Any, least: int) -> Tensor:
    x = as_tensor(x)
    if x.ndim < least:
        raise ValueError(f"{name}: needs at least {least} axes, not shape {x.shape}")
    return x


@op(view=True)
def hsplit(x: Operand, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the second axis, or a vector's only one."""
    x = _with_axes("hsplit", x, 1)
    return _divided("hsplit", x, indices_or_sections, min(x.ndim - 1, 1))


@op(view=True)
def vsplit(x: Operand, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the first of two or more axes."""
    return _divided("vsplit", _with_axes("vsplit", x, 2), indices_or_sections, 0)


@op(view=True)
def dsplit(x: Operand, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the third axis."""
    return _divided("dsplit", _with_axes("dsplit", x, 3), indices_or_sections, 2)


def split_elsewhere(name: str, x: Tensor, axis: int) -> Tensor:
    """`x` with all of `axis` in every shard; if need be, split along its longest other axis."""
    if x.split != axis:
        return x
    if x.ndim == 1:
        raise refuse_hidden_gather(f"{name} of a split vector")
    longest = max((other for other in range(x.ndim) if other != axis), key=x.shape.__getitem__)
    return relayout(x, balanced(x.shape, longest, x._data.layout.num_shards))


@op(view=True)
def unstack(x: Operand, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices at each position of `axis`, without that axis.

    If it is the split axis, they are split along their longest axis. A split vector is refused.
    """
    x = _with_axes("unstack", x, 1)
    axis = normalize_axis_index(axis, x.ndim, "unstack")
    whole, before = snapshot(split_elsewhere("unstack", x, axis)), (slice(None),) * axis
    places = [(*before, row) for row in range(x.shape[axis])]
    if x.ndim == 1:
        return tuple(whole[place] for place in places)
    return tuple(viewed(snapshot(whole[place]), x, Picked(x.shape, place)) for place in places)
