"""One mechanism for every elementwise op: align the operands, and run per shard."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine import native
from distkit.engine.fusion import sizes
from distkit.engine.fusion.ghosts import fetch
from distkit.engine.fusion.maps import (
    Alignment,
    add_margins,
    alignment,
    held_number,
    map_rule,
    waiting,
)
from distkit.engine.fusion.moves import shifted, source_of
from distkit.engine.fusion.scheduler import expect_reuse
from distkit.engine.native import arrays_of
from distkit.engine.operators import operated
from distkit.engine.storage.sharded import Kernel, Sharded, Slot, computed
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.broadcasting import aligned_layout, broadcast_layout
from distkit.engine.toolkit.memory_order import ordered_like
from distkit.engine.toolkit.movement import realigned
from distkit.engine.toolkit.operands import as_tensor, lend, mesh_of
from distkit.engine.toolkit.planning import Plans, planned
from distkit.engine.toolkit.recording import needs_grad
from distkit.engine.toolkit.repeats import Run, direct
from distkit.ops.elementwise.adjoints import recorded
from distkit.ops.elementwise.transposed import in_memory_order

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
    fused: Any = None  # the NumPy function by which a chain knows it, if it can wait in one


@functools.cache
def from_ufunc(ufunc: np.ufunc, dtype: Any = None, casting: str = "same_kind") -> Elementwise:
    name = ufunc.__name__
    options = {} if dtype is None else {"dtype": dtype}
    if casting != "same_kind":
        options["casting"] = casting

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        fn = ufunc if xp is np else getattr(xp, name)
        return fn(*inputs, out=out, **options) if options else fn(*inputs, out=out)

    return Elementwise(name, call, fused=None if options else ufunc)


def from_function(name: str, fn: Callable[..., Array], fused: Any = None) -> Elementwise:
    """For `fn(xp, *inputs)`, which has no `out`."""

    def call(xp: Any, out: Array, *inputs: Any) -> Array:
        if out is None:
            return fn(xp, *inputs)
        out[...] = fn(xp, *inputs)
        return out

    return Elementwise(name, call, takes_out=False, fused=fused)


class Plan(NamedTuple):
    mesh: Mesh
    layout: Layout
    dtype: np.dtype
    kernel: Kernel
    aligned: tuple[Any, ...]  # the layout that each tensor among the inputs must have
    moves: bool  # whether any has another
    rule: Any  # its Map, if it can wait
    near: Alignment | None  # if it can wait, and read its operands where they lie


_plans = Plans()


def plan_for(op: Elementwise, operands: Sequence[Any], into: Layout | None = None) -> Plan:
    """For arrays and numbers. It follows from each array's `form`, and each number's `kind_of`."""
    arrays = [x for x in operands if type(x) is Sharded]
    kinds = [x.dtype if type(x) is Sharded else kind_of(x) for x in operands]
    mesh, (dtype, kernel) = mesh_of(map(Tensor, arrays)), resolve(op, *kinds)
    layout = into or broadcast_layout([x.layout for x in arrays], None, mesh.auto_shards)
    wanted = tuple(type(x) is Sharded and aligned_layout(x.layout, layout) for x in operands)
    moves = any(own and x.layout is not own for x, own in zip(operands, wanted))
    rule = map_rule(op.fused, layout, dtype, *map(sample_of, kinds))
    # A GPU would compile a kernel for each small stencil.
    suits = rule and (mesh.is_on_cpus or (rule.suits_gpus and sizes.is_worth_waiting(mesh, layout)))
    near = alignment(layout, operands, wanted) if suits else None
    return Plan(mesh, layout, dtype, kernel, wanted, moves, rule, near)


def sample_of(kind: Any) -> Any:
    return kind if isinstance(kind, np.dtype) else kind[0](kind[1])


@planned
def resolve(op: Elementwise, *kinds: Any) -> tuple[np.dtype, Kernel]:
    """The result's dtype, and a kernel that makes such a block.

    The op is tried on one element, so ranks without shards get the dtype, or the error, too.
    """
    samples = [np.ones(1, k) if isinstance(k, np.dtype) else k[0](k[1]) for k in kinds]
    with np.errstate(all="ignore"):
        dtype, call = checked_dtype(op.call(np, None, *samples).dtype), op.call

    ufunc = op.fused if op.fused is getattr(np, op.name, None) else None

    def into_new(slot: Slot, *blocks: Any) -> Array:
        if ufunc and slot.xp is np:
            return ufunc(*blocks, out=np.empty(slot.shape, dtype))
        return call(slot.xp, slot.device.empty(slot.shape, dtype), *blocks)

    def as_made(slot: Slot, *blocks: Any) -> Array:
        made = call(slot.xp, None, *blocks)
        is_new = made.base is None and not any(made is block for block in blocks)
        if is_new and made.shape == slot.shape and made.flags.c_contiguous:
            return made
        return slot.device.clone(slot.xp.broadcast_to(made, slot.shape))

    return dtype, into_new if op.takes_out else as_made


def kind_of(value: Any) -> Any:
    if type(value) is Tensor:
        return value._data.dtype
    # NumPy refuses some integers by their value, but never a small one or a float. And it squares.
    matters = value == 2 or (isinstance(value, _INTEGERS) and not 0 <= value < 128)
    return type(value), value if matters else 1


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


def apply(op: Elementwise, *inputs: Any, into: Layout | None = None) -> Tensor:
    """`op` of `inputs`, in the layout `into` or else that of the first split one.

    Small ops in long loops spend their time here, hence the single pass.
    """
    tracked = is_lent = is_turned = has_tensors = False
    operands = []
    key: tuple[Any, ...] = op, into
    for x in inputs:
        if type(x) is Tensor:
            data, view, has_tensors = x._data, x._view, True
            tracked, is_lent = tracked or x._node is not None, is_lent or data.is_lent
            is_turned = is_turned or (view is not None and view.is_turned)
            operands.append(data)
            key += data.form()
        elif _is_scalar(x):
            operands.append(x)
            key += kind_of(x)
        else:
            has_tensors = False
            break
    if not has_tensors:
        return apply(op, *prepare(inputs, mesh_of(inputs)), into=into)
    plan = _plans.get(key) or _plans.keep(key, plan_for(op, operands, into))
    # Only for `distkit.numpy`: in other programs the later sums would change their last bits.
    may_turn = is_turned and plan.mesh.auto_shards and not into and sizes.is_large(plan.layout)
    if may_turn and (y := in_memory_order(functools.partial(apply, op), inputs)) is not None:
        return y
    if plan.near and not (tracked or is_lent):
        if plan.near.fetch:
            position, held = plan.near.fetch
            fetch(source_of(operands[position]), held)
            return apply(op, *inputs, into=into)
        y = Tensor(_run_near(plan, operands))
    else:
        y = _run_aligned(op, plan, inputs, operands, tracked, is_lent)
    return ordered_like(y, inputs) if is_turned else y


def repeat_for(op: Elementwise, inputs: Sequence[Any]) -> Run | None:
    """`apply` for later calls with operands like these, whose plan need not be looked for."""
    tensors = [x for x in inputs if type(x) is Tensor]
    if not are_ready(inputs) or any(x._view is not None and x._view.is_turned for x in tensors):
        return None
    plan, tracked = plan_for(op, arrays_of(inputs)), any(x._node is not None for x in tensors)
    if tracked or not plan.near:
        return direct(
            lambda args, _: _run_aligned(op, plan, args, arrays_of(args), tracked, False), op.name
        )
    if plan.near.fetch:
        return _after_fetching(op.name, *plan.near.fetch)
    if not _waits(plan):
        mesh, layout, dtype, kernel, *_ = plan
        return direct(
            lambda args, _: Tensor(computed(mesh, layout, dtype, kernel, arrays_of(args)))
        )
    numbers = _held_numbers(inputs, plan.rule.step.inputs)
    if numbers is None:
        return None
    return direct(functools.partial(native.mapped, plan.rule, plan.mesh, plan.near.reach, numbers))


def are_ready(inputs: Sequence[Any]) -> bool:
    """Whether `prepare` would leave them as they are."""
    kinds = [type(x) is Tensor for x in inputs if not _is_scalar(x)]
    return bool(kinds) and all(kinds)


def _held_numbers(inputs: Sequence[Any], dtypes: Sequence[np.dtype]) -> tuple[Any, ...] | None:
    """Each input that is a number, as a map holds it; None if each call must look at one anew."""
    try:
        with np.errstate(over="raise"):
            held = [type(x) is Tensor or held_number(x, dtype) for x, dtype in zip(inputs, dtypes)]
    except FloatingPointError:
        return None
    return None if any(x is None for x in held) else tuple(held)


def _after_fetching(name: str, position: int, held: Any) -> Run:
    """The operand then has another form, whose own repeat does the rest."""
    calls = operated[name]

    def run(args: tuple[Any, ...], _: Any) -> Any:
        fetch(source_of(args[position]._data), held)
        return native.call(calls, args)

    return direct(run, name)


def _waits(plan: Any) -> bool:
    _, reach, shifts = plan.near
    return shifts or reach is not None or sizes.is_worth_waiting(plan.mesh, plan.layout)


def _run_near(plan: Any, operands: Sequence[Any]) -> Sharded:
    """For operands that are within reach."""
    mesh, layout, dtype, kernel, wanted, _, rule, (_, reach, shifts) = plan
    if _waits(plan) and (result := waiting(rule, mesh, operands)):
        result.reach = result.held = reach
        return result
    moved = operands
    if shifts:
        moved = [
            x if not own or x.layout is own else shifted(x, own) for x, own in zip(operands, wanted)
        ]
    result = computed(mesh, layout, dtype, kernel, moved)
    if reach is not None:
        add_margins(result, rule, moved, reach)
    return result


def _run_aligned(
    op: Elementwise, plan: Plan, inputs: Any, operands: Any, tracked: bool, is_lent: bool
) -> Tensor:
    mesh, layout, dtype, kernel, wanted, moves, rule, _ = plan
    if moves or is_lent:
        inputs, operands = _realign(inputs, wanted)
    # The backward pass of a small op reads its operands one by one, so they may as well be made.
    waits = (not tracked or sizes.is_large(layout)) and sizes.is_worth_waiting(mesh, layout)
    result = waiting(rule, mesh, operands) if rule and waits else None
    if result is None:
        result = computed(mesh, layout, dtype, kernel, operands)
    elif tracked and needs_grad(*inputs):
        expect_reuse(result)
    return recorded(op.name, inputs, result) if tracked else Tensor(result)


def _realign(inputs: Sequence[Any], layouts: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """The inputs with their tensors in `layouts`, and the operands that those give."""
    moved, operands = [], []
    for x, layout in zip(inputs, layouts):
        if type(x) is Tensor and (x._data.layout is not layout or x._data.is_lent):
            x = realigned(x, layout)
        moved.append(x)
        operands.append(x._data if type(x) is Tensor else x)
    return tuple(moved), operands
