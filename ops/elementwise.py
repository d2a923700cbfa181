"""One mechanism for every elementwise op: align, run per shard, record the table's rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.devices.base import Array
from distkit.layout.layouts import Layout
from distkit.mesh import Mesh
from distkit.ops.align import aligned, broadcast_layout, spread, unstretch
from distkit.ops.base import (
    Edge,
    as_tensor,
    cast,
    checked_dtype,
    gradient_layout,
    mesh_of,
    needs_grad,
    record,
)
from distkit.ops.derivatives import RULES, Rule
from distkit.ops.writing import check_out, overwrite, rebind
from distkit.storage.sharded import Kernel, Sharded, Slot, compute
from distkit.tape import recording
from distkit.tensors import Tensor

# Left as they are, so that NumPy promotes them as it would on one array.
_PYTHON_SCALARS = (bool, int, float, complex)


class Elementwise(NamedTuple):
    """`name` is the key of its rules; `call(xp, out, *inputs)` fills `out`, or makes it if None."""

    name: str
    call: Callable[..., Array]


@functools.cache
def from_ufunc(ufunc: np.ufunc, dtype: Any = None, casting: str = "same_kind") -> Elementwise:
    name = ufunc.__name__
    options = {} if dtype is None else {"dtype": dtype}
    if casting != "same_kind":
        options["casting"] = casting

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        return (ufunc if xp is np else getattr(xp, name))(*inputs, out=out, **options)

    return Elementwise(name, call)


def from_function(name: str, fn: Callable[..., Array]) -> Elementwise:
    """For `fn(xp, *inputs)`, which has no `out`."""

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        if out is None:
            return fn(xp, *inputs)
        out[...] = fn(xp, *inputs)
        return out

    return Elementwise(name, call)


@functools.lru_cache(maxsize=4096)
def _result_dtype(op: Elementwise, kinds: tuple[Any, ...]) -> np.dtype:
    """Try the op on one element. Ranks without shards get the dtype, or the error, this way too."""
    samples = [
        np.ones(1, kind) if isinstance(kind, np.dtype) else kind[0](kind[1]) for kind in kinds
    ]
    with np.errstate(all="ignore"):
        return checked_dtype(op.call(np, None, *samples).dtype)


def _kind(value: Any) -> Any:
    if type(value) is Tensor:
        return value._data.dtype
    # An integer's value decides whether NumPy refuses it; a float's never does.
    return type(value), value if isinstance(value, int | np.integer) else 1


def _is_scalar(value: Any) -> bool:
    return type(value) in _PYTHON_SCALARS or isinstance(value, np.number | np.bool_)


def _prepare(inputs: Sequence[Any], mesh: Mesh) -> list[Any]:
    borrow = not needs_grad(*inputs)
    values = [
        x if type(x) is Tensor or _is_scalar(x) else as_tensor(x, mesh, borrow) for x in inputs
    ]
    if not any(type(x) is Tensor for x in values):
        values[0] = as_tensor(values[0], mesh)
    return values


def _common_layout(values: Sequence[Any]) -> Layout | None:
    """The layout of the tensors, if they all have the same and the rest are plain numbers."""
    found = None
    for value in values:
        if type(value) is Tensor:
            if found is not None and value._data.layout is not found:
                return None
            found = value._data.layout
        elif type(value) not in _PYTHON_SCALARS:
            return None
    return found


def apply(op: Elementwise, *inputs: Any) -> Tensor:
    mesh = mesh_of(inputs)
    layout = _common_layout(inputs)
    values: Sequence[Any] = inputs if layout else _prepare(inputs, mesh)
    dtype = _result_dtype(op, tuple(map(_kind, values)))
    if layout is None:
        layout = broadcast_layout([x._data.layout for x in values if type(x) is Tensor])
        values = [aligned(x, layout) if type(x) is Tensor else x for x in values]
    return _run(op, mesh, layout, dtype, values)


def _run(op: Elementwise, mesh: Mesh, layout: Layout, dtype: np.dtype, values: Any) -> Tensor:
    def kernel(slot: Slot, *blocks: Any) -> Array:
        return op.call(slot.xp, slot.device.empty(slot.shape, dtype), *blocks)

    operands = [x._data if type(x) is Tensor else x for x in values]
    result = compute(mesh, layout, dtype, kernel, *operands)
    if dtype.kind not in "fc" or not needs_grad(*values):
        return Tensor(result)
    return record(result, *_edges(op.name, values, operands, result))


def apply_into(op: Elementwise, out: Tensor, *inputs: Any, casting: str = "same_kind") -> Tensor:
    """`apply`, with the result written to `out` in `out`'s layout."""
    mesh, layout = mesh_of([out, *inputs]), out._data.layout
    values = _prepare(inputs, mesh)
    dtype = _result_dtype(op, tuple(map(_kind, values)))
    shapes = {x.shape for x in values if type(x) is Tensor}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    check_out(op.name, out, shape, dtype, casting)
    values = [aligned(x, layout) if type(x) is Tensor else x for x in values]
    if needs_grad(*values):
        return rebind(out, cast(spread(_run(op, mesh, layout, dtype, values), layout), out.dtype))
    overwrite(out, lambda slot, block, *blocks: op.call(slot.xp, block, *blocks), *values)
    if recording.get():
        out._node = None
    return out


def _edges(name: str, values: Any, operands: list[Any], result: Sharded) -> list[Edge]:
    rules = RULES.get(name) or (None,) * len(values)
    available = {**dict(zip("abc", operands)), "y": result}
    return [
        (x, _adjoint(rule or _zero, available, x._data, result.layout))
        for x, rule in zip(values, rules)
        if type(x) is Tensor and x._node is not None
    ]


def _zero(xp: Any, g: Array) -> Array:
    return xp.zeros_like(g)


def _adjoint(
    rule: Rule, available: dict[str, Any], operand: Sharded, layout: Layout
) -> Callable[[Sharded], Sharded]:
    saved = [available[name] for name in rule.__code__.co_varnames[2 : rule.__code__.co_argcount]]
    mesh, dtype, back = operand.mesh, operand.dtype, gradient_layout(operand.layout, layout)
    return lambda grad: compute(mesh, back, dtype, _rule_kernel(rule), grad, *saved)


@functools.cache
def _rule_kernel(rule: Rule) -> Kernel:
    def kernel(slot: Slot, grad: Array, *saved: Any) -> Array:
        xp = slot.xp
        return unstretch(slot, rule(xp, grad, *(_for_rule(xp, x, grad.dtype) for x in saved)))

    return kernel


def _for_rule(xp: Any, value: Any, dtype: np.dtype) -> Any:
    """A saved value as a rule wants it: conjugated, and safe for the gradient's arithmetic."""
    # Widened first: integers would wrap, and on a branch cut even a real number's conjugate counts.
    if _is_scalar(value):
        return np.conj(dtype.type(value if dtype.kind == "c" else np.real(value)))
    wide = value.astype(np.result_type(value.dtype, dtype), copy=False)
    return xp.conj(wide) if wide.dtype.kind == "c" else wide
