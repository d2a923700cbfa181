"""The ufuncs' methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`: `dk.add.reduce(x)`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.base import Array
from distkit.core.devices.ufunc_methods import ASSOCIATIVE
from distkit.core.layout.layouts import with_length
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import collective
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast, mesh_of
from distkit.engine.toolkit.recording import frozen, needs_grad, record, unchanged
from distkit.engine.toolkit.results import delivered
from distkit.ops.creation import places_along
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import select
from distkit.ops.reductions import masked, scans
from distkit.ops.reductions.missing import best_present
from distkit.ops.reductions.products import combined
from distkit.ops.reductions.reducing import reduction
from distkit.ops.reductions.scattering import apply_at
from distkit.ops.reductions.segments import reduce_segments
from distkit.ops.shape.axes import reblocked
from distkit.ops.shape.joining import concat
from distkit.ops.slicing import rows_of

# How fast a result `y` changes with an operand `x`, for the ufuncs that have no op of their own.
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "logaddexp": lambda x, y: ufuncs.exp(x - select(y == -np.inf, 0, y)),
    "logaddexp2": lambda x, y: ufuncs.exp2(x - select(y == -np.inf, 0, y)),
    "hypot": lambda x, y: x / select(y == 0, 1, y),
}


def _into(name: str, out: Any, result: Tensor) -> Tensor:
    return delivered(name, result, out, "unsafe")


def _dtype(method: Any, x: Tensor, dtype: Any) -> np.dtype:
    """NumPy's choice of dtype, or its error."""
    with np.errstate(all="ignore"):
        return method(np.ones(2, x.dtype), dtype=dtype).dtype


def _in_turn(name: str, x: Tensor, axis: int) -> Tensor:
    """`accumulate` for a ufunc that must take its operands in order: shard after shard."""
    if needs_grad(x):
        raise TypeError(f"{name}.reduce and {name}.accumulate have no gradient; pass x.detach()")
    mesh, layout = x.mesh, x._data.layout

    def kernel(slot: Slot, block: Array, carry: Array, turn: int | None) -> Array:
        if turn not in (None, slot.index) or not block.size:
            return block
        rows = block if carry is None else slot.xp.concatenate([carry, block], axis)
        out = slot.device.empty(rows.shape, x.dtype)
        getattr(slot.xp, name).accumulate(rows, axis=axis, dtype=x.dtype, out=out)
        return slot.device.clone(out[(slice(None),) * axis + (slice(-block.shape[axis], None),)])

    if x.split != axis:
        return Tensor(compute(mesh, layout, x.dtype, kernel, x._data, None, None))
    for shard in layout.spans.touching(0, x.shape[axis]):
        start = layout.spans.starts[shard]
        carry = gathered(rows_of(x, axis, start - 1, start))._data if start else None
        x = Tensor(compute(mesh, layout, x.dtype, kernel, x._data, carry, shard))
    return x


def _reduce_in_turn(name: str, x: Tensor, axis: Any, keepdims: bool, initial: Any) -> Tensor:
    axes = reduction(x, axis, keepdims).axes
    if len(axes) > 1:
        raise ValueError(f"{name}.reduce is not reorderable, so at most one axis may be given")
    if not axes:
        return masked.starting_from(initial, lambda a, b: getattr(ufuncs, name)(b, a), x.copy())
    (along,) = axes
    if initial is not None:
        start = cast(as_tensor(initial, x.mesh), x.dtype)
        x = concat([start.broadcast_to(with_length(x.shape, along, 1)), x], along)
    reduction(x, axis, keepdims).require_elements(f"{name}.reduce")
    last = rows_of(_in_turn(name, x, along), along, -1, None).copy()
    last = gathered(last) if x.split == along else last
    return last if keepdims else last.squeeze(along)


def _reduce_freely(name: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    over, saved = reduction(x, axis, keepdims), frozen(x)

    def vjp(grad: Tensor) -> Tensor:
        slopes = _SLOPES[name](saved, _reduce_freely(name, saved, axis, True))
        return slopes * reblocked(grad, over.kept)

    return record(combined(name, x._data, over), (x, vjp))


def _reduced(
    name: str, x: Tensor, axis: Any, dtype: np.dtype, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    options = {"keepdims": keepdims, "initial": initial, "where": where}
    if name in ("add", "multiply"):
        return (x.sum if name == "add" else x.prod)(axis, dtype, **options)
    x = cast(x, dtype)
    if name in ("minimum", "maximum"):
        return getattr(x, name[:3])(axis, **options)
    if name in ("fmin", "fmax"):
        return best_present(name[1:], x, axis, keepdims, initial, where)
    if name in ASSOCIATIVE:
        x = masked.filled(x, where, scans.neutral_of(name, dtype))
        result = _reduce_freely(name, x, axis, keepdims)
        return masked.starting_from(initial, getattr(ufuncs, name), result)
    if where is not True:
        raise TypeError(f"{name}.reduce takes no where=, since the order of its operands matters")
    return _reduce_in_turn(name, x, axis, keepdims, initial)


@collective
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """Combine the elements along `axis` by the ufunc."""
    name, x = ufunc.__name__, as_tensor(array)
    result = _reduced(name, x, axis, _dtype(ufunc.reduce, x, dtype), keepdims, initial, where)
    return _into(f"{name}.reduce", out, result)


def _running(name: str, x: Tensor, axis: int) -> Tensor:
    result, saved = scans.scan(name, x._data, axis, x.dtype), frozen(x)
    if name not in _SLOPES and needs_grad(x):
        # The ufunc chooses, so the gradient goes to the latest element that has the value.
        places = select(x.detach() == Tensor(result), places_along(x, axis), 0)
        chosen = x.take_along_axis(_running("maximum", places, axis), axis)
        return record(result, (relayout(chosen, result.layout), unchanged))

    def vjp(grad: Tensor) -> Tensor:
        values = _running(name, saved, axis)
        earlier = scans.shifted(values, axis, 1, scans.neutral_of(name, values.dtype))
        carried = scans.carried_back(grad, _SLOPES[name](earlier, values), axis)
        return _SLOPES[name](saved, values) * carried

    return record(result, (x, vjp))


@collective
def accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    """The running results of the ufunc along `axis`."""
    name, x = ufunc.__name__, as_tensor(array)
    dtype = _dtype(ufunc.accumulate, x, dtype)
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if axis is None and x.ndim > 1:
        raise ValueError("accumulate does not allow multiple axes")
    along = normalize_axis_index(axis or 0, x.ndim)
    if name in ("add", "multiply"):
        result = (x.cumsum if name == "add" else x.cumprod)(along, dtype)
    else:
        result = (_running if name in ASSOCIATIVE else _in_turn)(name, cast(x, dtype), along)
    return _into(f"{name}.accumulate", out, result)


@collective
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    """`reduce` from each of `indices` to the next, or to the end; one row if that is not later."""
    name, (x, starts) = ufunc.__name__, as_tensors(array, indices)
    if not x.ndim:
        raise TypeError("cannot reduceat on a scalar")
    axis = 0 if axis is None and x.ndim == 1 else axis
    x, axis = cast(x, _dtype(ufunc.reduce, x, dtype)), normalize_axis_index(axis, x.ndim)
    return _into(f"{name}.reduceat", out, reduce_segments(name, x, starts, axis))


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    """The ufunc of every element of `a` with every element of `b`."""
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    a, b = as_tensors(a, b)
    a = a.expand_dims(tuple(range(a.ndim, a.ndim + b.ndim)))
    return getattr(ufuncs, ufunc.__name__)(a, b, **options)


@collective
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    """Apply the ufunc in place at `indices`, once for every time that a place is named."""
    operands = () if b is None else (b,)
    if len(operands) != ufunc.nin - 1 or ufunc.nout != 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operands after the indices")
    if type(a) is Tensor:
        apply_at(ufunc.__name__, a, indices, *operands)
        return
    if needs_grad(b):
        raise TypeError(f"{ufunc.__name__}.at: a plain array cannot keep a gradient; use a tensor")
    x = as_tensor(a, mesh_of([b, *(indices if isinstance(indices, tuple) else [indices])]))
    apply_at(ufunc.__name__, x, indices, *operands)
    a[...] = x.numpy() if isinstance(a, np.ndarray) else x.local()


def _attach() -> None:
    for name, function in vars(ufuncs).items():
        if isinstance(twin := getattr(np, name, None), np.ufunc):
            for method in (reduce, accumulate, reduceat, outer, at):
                setattr(function, method.__name__, functools.partial(method, twin))


_attach()
