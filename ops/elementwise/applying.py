"""One mechanism for every elementwise op: align, run per shard, record the table's rules."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkit.devices.base import Array
from distkit.layout.layouts import Layout, broadcast_shape
from distkit.mesh import Mesh
from distkit.ops.core.arguments import checked_dtype
from distkit.ops.core.broadcasting import aligned, broadcast_layout, unstretch
from distkit.ops.core.operands import as_tensor, cast, lend, mesh_of
from distkit.ops.core.recording import Edge, gradient_form, needs_grad, record
from distkit.ops.core.writing import check_out, overwrite, rebind
from distkit.ops.elementwise.derivatives import RULES, Rule
from distkit.storage.sharded import Kernel, Sharded, Slot, compute
from distkit.tensors import Tensor

# Left as they are, so that NumPy promotes them as it would on one array.
_PYTHON_SCALARS = (bool, int, float, complex)
_NUMPY_SCALARS = (np.number, np.bool_)
_INTEGERS = (int, np.integer)


@dataclass(frozen=True, eq=False)
class Elementwise:
    """`name` is the key of its rules; `call(xp, out, *inputs)` fills `out`, or makes it if None."""

    name: str
    call: Callable[..., Array]
    takes_out: bool = True  # if not, filling `out` costs a copy


@functools.cache
def from_ufunc(ufunc: np.ufunc, dtype: Any = None, casting: str = "same_kind") -> Elementwise:
    name = ufunc.__name__
    options = {} if dtype is None else {"dtype": dtype}
    if casting != "same_kind":
        options["casting"] = casting

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        fn = ufunc if xp is np else getattr(xp, name)
        return fn(*inputs, out=out, **options) if options else fn(*inputs, out=out)

    return Elementwise(name, call)


def from_function(name: str, fn: Callable[..., Array]) -> Elementwise:
    """For `fn(xp, *inputs)`, which has no `out`."""

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        if out is None:
            return fn(xp, *inputs)
        out[...] = fn(xp, *inputs)
        return out

    return Elementwise(name, call, takes_out=False)


@functools.lru_cache(maxsize=4096)
def _resolve(op: Elementwise, *kinds: Any) -> tuple[np.dtype, Kernel]:
    """The result's dtype, and a kernel that makes such a block.

    The op is tried on one element, so ranks without shards get the dtype, or the error, too.
    """
    samples = [np.ones(1, k) if isinstance(k, np.dtype) else k[0](k[1]) for k in kinds]
    with np.errstate(all="ignore"):
        dtype, call = checked_dtype(op.call(np, None, *samples).dtype), op.call

    def into_new(slot: Slot, *blocks: Any) -> Array:
        return call(slot.xp, slot.device.empty(slot.shape, dtype), *blocks)

    def as_made(slot: Slot, *blocks: Any) -> Array:
        made = call(slot.xp, None, *blocks)
        is_new = made.base is None and not any(made is block for block in blocks)
        if is_new and made.shape == slot.shape and made.flags.c_contiguous:
            return made
        return slot.device.clone(slot.xp.broadcast_to(made, slot.shape))

    return dtype, into_new if op.takes_out else as_made


def _kind(value: Any) -> Any:
    if type(value) is Tensor:
        return value._data.dtype
    # An integer's value decides whether NumPy refuses it; a float's never does.
    return type(value), value if isinstance(value, _INTEGERS) else 1


def _is_scalar(value: Any) -> bool:
    return type(value) in _PYTHON_SCALARS or isinstance(value, _NUMPY_SCALARS)


def prepare(inputs: Sequence[Any], mesh: Mesh) -> list[Any]:
    """`inputs` as scalars and tensors, with at least one tensor."""
    values = [x if _is_scalar(x) else _operand(x, mesh, inputs) for x in inputs]
    if not any(type(x) is Tensor for x in values):
        values[0] = as_tensor(values[0], mesh)
    return values


def _operand(value: Any, mesh: Mesh, inputs: Sequence[Any]) -> Tensor:
    """A plain array is used where it lies, unless the tape might keep it or it needs converting."""
    ready = type(value) is np.ndarray and value.flags.c_contiguous and value.dtype.isnative
    if ready and mesh.devices[0].kind == "cpu" and not any(map(_may_be_tracked, inputs)):
        return as_tensor(value, mesh, borrow=True)
    return lend(value, mesh)


def _may_be_tracked(value: Any) -> bool:
    return isinstance(value, list | tuple) or needs_grad(value)


def apply(op: Elementwise, *inputs: Any) -> Tensor:
    """`op` of `inputs`. Small ops in long loops spend their time here, hence the single pass."""
    first, tracked, operands, kinds = None, False, [], []
    for x in inputs:
        if type(x) is Tensor:
            data = x._data
            if first is None:
                first = data
            elif data.layout is not first.layout or data.mesh is not first.mesh:
                return _apply_mixed(op, inputs)
            tracked = tracked or x._node is not None
            operands.append(data)
            kinds.append(data.dtype)
        elif type(x) in _PYTHON_SCALARS:
            operands.append(x)
            kinds.append(_kind(x))
        else:
            return _apply_mixed(op, inputs)
    if first is None:
        return _apply_mixed(op, inputs)
    dtype, kernel = _resolve(op, *kinds)
    result = compute(first.mesh, first.layout, dtype, kernel, *operands)
    return _recorded(op, inputs, result) if tracked else Tensor(result)


def _apply_mixed(op: Elementwise, inputs: Sequence[Any], layout: Layout | None = None) -> Tensor:
    """For inputs that must first be converted, or aligned to each other or to `layout`."""
    mesh = mesh_of(inputs)
    values = prepare(inputs, mesh)
    dtype, kernel = _resolve(op, *map(_kind, values))
    layout = layout or broadcast_layout([x._data.layout for x in values if type(x) is Tensor])
    values = [aligned(x, layout) if type(x) is Tensor else x for x in values]
    return _recorded(op, values, compute(mesh, layout, dtype, kernel, *_operands(values)))


def apply_into(
    op: Elementwise, out: Tensor, *inputs: Any, casting: str = "same_kind", keep: bool = False
) -> Tensor:
    """`apply`, with the result written to `out` in `out`'s layout.

    `keep` is for an op that leaves some elements of `out` as they are.
    """
    values = prepare(inputs, mesh_of([out, *inputs]))
    check_fits(op, out, values, casting)
    layout = out._data.layout
    if needs_grad(*values):
        return rebind(out, cast(_apply_mixed(op, values, layout), out.dtype))
    values = [aligned(x, layout) if type(x) is Tensor else x for x in values]
    overwrite(out, lambda slot, block, *rest: op.call(slot.xp, block, *rest), *values, keep=keep)
    return out


def check_fits(op: Elementwise, out: Tensor, values: Sequence[Any], casting: str) -> None:
    """Refuse an `out` that cannot take `op` of the prepared `values`."""
    dtype, _ = _resolve(op, *map(_kind, values))
    shape = broadcast_shape(*[x.shape for x in values if type(x) is Tensor])
    check_out(op.name, out, shape, dtype, casting)


def _operands(values: Sequence[Any]) -> list[Any]:
    return [x._data if type(x) is Tensor else x for x in values]


def _recorded(op: Elementwise, values: Sequence[Any], result: Sharded) -> Tensor:
    if result.dtype.kind not in "fc" or not needs_grad(*values):
        return Tensor(result)
    return record(result, *_edges(op.name, values, result))


def _edges(name: str, values: Sequence[Any], result: Sharded) -> list[Edge]:
    if name not in RULES:
        raise NotImplementedError(
            f"{name} has no derivative; detach() its operands, or call it under dk.no_grad()"
        )
    available = {**dict(zip("abc", _operands(values))), "y": result}
    return [
        (x, _adjoint(rule or _zero, available, x._data, result.layout))
        for x, rule in zip(values, RULES[name])
        if type(x) is Tensor and x._node is not None
    ]


def _zero(xp: Any, g: Array) -> Array:
    return xp.zeros_like(g)


def _adjoint(
    rule: Rule, available: dict[str, Any], operand: Sharded, layout: Layout
) -> Callable[[Sharded], Sharded]:
    saved = [available[name] for name in rule.__code__.co_varnames[2 : rule.__code__.co_argcount]]
    mesh, back = operand.mesh, gradient_form(operand.layout, operand.dtype, layout)
    return lambda grad: compute(mesh, *back, _rule_kernel(rule), grad, *saved)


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
