"""Ops that build a tensor from stretches of others along one axis: concat, stack, roll."""

import operator
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distkit.core.layout.choice import grown
from distkit.core.layout.layouts import Layout, balanced, replicated, with_length
from distkit.core.layout.plans import Piece, Plan, full_box
from distkit.core.nests import is_record, zip_arrays
from distkit.engine.fusion.moves import rolled
from distkit.engine.native import arrays_of
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, DType, Ints, Operand, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import is_turned, like_model, miniature
from distkit.engine.toolkit.movement import move, rebalanced, relayout
from distkit.engine.toolkit.operands import as_tensor, cast, holds_tensors, lend, mesh_of
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import fresh, record
from distkit.engine.toolkit.repeats import Run
from distkit.ops.interop.export import refuse_hidden_gather
from distkit.ops.shape.axes import expand_dims
from distkit.ops.shape.reshaping import ravel, reshape

Stretch = tuple[int, range]  # a source's number, and rows of it


def joined_layout(sources: Sequence[Layout], axis: int, length: int) -> Layout:
    """That of the first split source; balanced if `axis` is its split axis."""
    shape = with_length(sources[0].shape, axis, length)
    first = next((layout for layout in sources if layout.split is not None), None)
    if first is None:
        return replicated(shape)
    if first.split == axis:
        return balanced(shape, axis, first.num_shards)
    return first.reshaped(shape, first.split)


def join_plan(
    sources: Sequence[Layout], axis: int, stretches: Iterable[Stretch], target: Layout | None = None
) -> Plan:
    """The plan that lays `stretches` end to end along `axis`."""
    return _join_plan(tuple(sources), axis, tuple(stretches), target)


@planned
def _join_plan(
    sources: tuple[Layout, ...], axis: int, stretches: tuple[Stretch, ...], target: Layout | None
) -> Plan:
    box, pieces, length = full_box(sources[0].shape), [], 0
    for source, rows in stretches:
        place = range(length, length + len(rows))
        pieces.append(Piece(source, with_length(box, axis, rows), with_length(box, axis, place)))
        length = place.stop
    return Plan(sources, target or joined_layout(sources, axis, length), tuple(pieces))


def listed(op: str, tensors: Any) -> list[Tensor]:
    """The tensors to join. Arrays among them are only lent."""
    if type(tensors) is Tensor and tensors.mesh.auto_shards and tensors.ndim > (tensors.split == 0):
        # As in NumPy, its rows are joined. Cut across them, none has to be gathered.
        across = 1 + int(np.argmax(tensors.shape[1:])) if tensors.split == 0 else 0
        tensors = list(rebalanced(tensors, across) if across else tensors)
    if type(tensors) is Tensor:
        raise TypeError(
            f"{op} takes a list of tensors. {refuse_hidden_gather('Joining one tensor')}"
        )
    given = list(tensors)
    mesh = mesh_of(given)
    operands = [lend(x, mesh) for x in given]
    if not operands:
        raise ValueError(f"{op}: need at least one tensor")
    return operands


@op(aliases=["concatenate"], out="same_kind")
def concat(
    tensors: Any, axis: int | None = 0, *, dtype: DType = None, casting: Casting = "same_kind"
) -> Tensor:
    """Join tensors and arrays of any layouts along an existing axis.

    The result is split like the first split operand, and balanced if that is along `axis`.
    Mappings or dataclasses of one structure are joined key by key.
    """
    if isinstance(tensors, list | tuple) and tensors and is_record(tensors[0]):
        return zip_arrays(
            "concat", lambda x: concat(x, axis, dtype=dtype, casting=casting), tensors
        )
    operands = listed("concat", tensors)
    if axis is None:
        operands, axis = [ravel(as_tensor(x)) for x in operands], 0
    arrays = arrays_of(operands)
    forms = [(data.layout, data.dtype, data.mesh.auto_shards) for data in arrays]
    wanted = None if dtype is None else checked_dtype(dtype)
    plan, dtype = _concat_plan(operator.index(axis), wanted, casting, *forms)
    result = move(plan, [cast(x, dtype) for x in operands])
    if any(map(is_turned, operands)):
        return like_model(result, np.concatenate(list(map(miniature, operands)), axis))
    return result


@planned
def _concat_plan(axis: int, dtype: Any, casting: Casting, *forms: Any) -> tuple[Plan, np.dtype]:
    sources, dtypes, auto_shards = zip(*forms)
    if not sources[0].ndim:
        raise ValueError("concat: zero-dimensional tensors cannot be concatenated; use stack")
    axis = normalize_axis_index(axis, sources[0].ndim, "concat")
    if len({(x.ndim, with_length(x.shape, axis, 0)) for x in sources}) > 1:
        shapes = list(dict.fromkeys(x.shape for x in sources))
        raise ValueError(f"concat: shapes must be equal apart from axis {axis}, not {shapes}")
    dtype = _joined_dtype(dtypes, dtype, casting)
    stretches = [(i, range(x.shape[axis])) for i, x in enumerate(sources)]
    joined = joined_layout(sources, axis, sum(x.shape[axis] for x in sources))
    return join_plan(sources, axis, stretches, grown(joined, sources, max(auto_shards))), dtype


def _joined_dtype(dtypes: Sequence[np.dtype], dtype: Any, casting: Casting) -> np.dtype:
    own = dict.fromkeys(dtypes)
    joined = np.result_type(*own) if dtype is None else dtype
    for source in own:
        if source != joined and not np.can_cast(source, joined, casting):
            raise TypeError(f"concat: cannot cast {source} to {joined} by rule {casting!r}")
    return joined


@op(out="same_kind")
def stack(
    tensors: Any, axis: int = 0, *, dtype: DType = None, casting: Casting = "same_kind"
) -> Tensor:
    """Join tensors and arrays of one shape along a new axis, split like the first split one."""
    operands = listed("stack", tensors)
    shapes = list(dict.fromkeys(x.shape for x in operands))
    if len(shapes) > 1:
        raise ValueError(f"stack: all tensors must have the same shape, not {shapes}")
    axis = normalize_axis_index(axis, operands[0].ndim + 1, "stack")
    result = concat([_with_axis(x, axis) for x in operands], axis, dtype=dtype, casting=casting)
    if any(map(is_turned, operands)):
        return like_model(result, np.stack(list(map(miniature, operands)), axis))
    return result


def _with_axis(x: Tensor, axis: int) -> Any:
    if x._data.is_lent:
        return x._data.blocks[0][(slice(None),) * axis + (None, ...)]
    return expand_dims(x, axis)


def _roll_repeat(x: Any, /, shift: Any, axis: Any = None) -> Run | None:
    if type(x) is not Tensor or axis is None or holds_tensors([shift, axis]):
        return None
    turns = _turns(x._data.layout, shift, axis)
    return lambda args, _: _turned(args[0], turns)


@op(method=True, planner=_roll_repeat)
def roll(x: Operand, shift: Ints, axis: Ints | None = None) -> Tensor:
    """Shift elements along `axis`, or of the flattened tensor, wrapping round. Keeps the layout."""
    x = as_tensor(x)
    if axis is None:
        return fresh(relayout(reshape(roll(ravel(x), shift, 0), x.shape), x._data.layout), x)
    return _turned(x, _turns(x._data.layout, shift, axis))


def _turns(layout: Layout, shift: Any, axis: Any) -> list[tuple[Plan, int, int]]:
    """For each axis that `roll` changes: the plan, that axis, and the positive shift."""
    if type(shift) is not int and np.ndim(shift) > 1:
        raise ValueError(f"roll: shift must be a number or a list, not of shape {np.shape(shift)}")
    totals, turns = [0] * layout.ndim, []
    axes = normalize_axis_tuple(axis, layout.ndim, allow_duplicate=True)
    for by, along in zip(repeat(shift), axes) if type(shift) is int else np.broadcast(shift, axes):
        totals[along] += int(by)
    for along, (total, length) in enumerate(zip(totals, layout.shape)):
        if length and (cut := -total % length):
            stretches = [(0, range(cut, length)), (0, range(cut))]
            turns.append((join_plan([layout], along, stretches, layout), along, length - cut))
    return turns


def _turned(x: Tensor, turns: list[tuple[Plan, int, int]]) -> Tensor:
    result = x
    for turn in turns:
        result = _rolled(result, *turn)
    return fresh(result, x)


def _rolled(x: Tensor, plan: Plan, axis: int, by: int) -> Tensor:
    return record(rolled(plan, x._data, axis, by), (x, lambda grad: roll(grad, -by, axis)))
