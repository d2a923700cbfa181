"""Writing to a tensor. That changes its views, but no value that anything else holds."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_unshared
from distkit.core.devices.base import Array
from distkit.core.interrupts import Uninterrupted
from distkit.core.layout.layouts import broadcast_shape
from distkit.engine.fusion.scheduler import release_readers
from distkit.engine.fusion.sizes import is_large
from distkit.engine.native import arrays_of
from distkit.engine.storage.sharded import Kernel, Sharded, Slot, compute, for_blocks
from distkit.engine.tape import Node, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import Edge, needs_grad, record
from distkit.engine.toolkit.views import is_scalar, set_node, take_place


def _holders(x: Any) -> int:
    return sys.getrefcount(x._data)


class _Probe:
    __slots__ = ("_data",)

    def __init__(self) -> None:
        self._data = object()


_ALONE = _holders(_Probe())


def check_writable(op: str, x: Tensor) -> None:
    view = x._view
    _refuse_leaf(op, x._node if view is None else view.history.node)
    if view is not None:
        view.check_writable(op)
    elif is_scalar(x):
        raise TypeError(
            f"{op}: this tensor is a scalar, such as a sum or an element, and as in NumPy cannot "
            "be written to; dk.array(x) makes a 0-d tensor that can"
        )


def _refuse_leaf(op: str, node: Node | None) -> None:
    if node is not None and node.leaf and recording.get():
        raise RuntimeError(
            f"{op}: cannot write to a leaf tensor that requires a gradient, or to a view of one; "
            "do the update inside `with dk.no_grad():`"
        )


def owned_blocks(x: Tensor, operands: Sequence[Any] = ()) -> list[bool]:
    """For each local block of `x`, whether nothing else can see it but its views.

    Those let go of it, unless they are among the write's `operands`. Ask before taking any
    reference to `x._data`, since references are what is counted.
    """
    view, most = x._view, _ALONE
    if view is not None:
        most = _ALONE + 1 if view.is_whole else 0
        if most:
            view.cell.forget(x, *operands)
    alone = _holders(x) <= most
    blocks, owned = x._data.blocks, []
    for position in range(len(blocks)):
        owned.append(alone and is_unshared(blocks, position))
    return owned


def overwrite(
    x: Tensor,
    kernel: Kernel,
    *operands: Any,
    keep: bool = False,
    edges: Sequence[Edge] = (),
    owned: list[bool] | None = None,
    is_one_call: bool = False,
) -> None:
    """Have `kernel(slot, out, *operands)` fill each block of `x`; tensors stand for their blocks.

    `out` is `x`'s own memory if nothing shares it, else new memory, into which the old values
    are copied first if `keep`. `edges` become `x`'s history. `owned` is for a caller that has
    asked `owned_blocks` already.

    All local blocks are written or none: memory is allocated first, and signals wait until the
    end, as do floating-point errors, which NumPy too raises after it has written. A kernel that
    writes in one call to C says so, since holding signals takes longer than a small write.
    """
    owned = owned_blocks(x, operands) if owned is None else owned
    if keep and not all(owned) and x._data.traits and is_large(x._data.layout):
        # To finish the deferred work that reads `x` is cheaper than to copy `x` for a small write.
        release_readers(x._data)
        owned = owned_blocks(x, operands)
    inputs = arrays_of(operands)
    data = x._data if all(owned) else _private(x._data, owned, keep)
    errors: dict[int, Exception] = {}
    is_whole = is_one_call and len(owned) == 1 and not (edges or needs_grad(x))
    # New memory is handed over in one statement, and to a view that may take a message.
    if is_whole or not any(owned):
        _write_all(x, data, kernel, inputs, edges, errors)
    else:
        with Uninterrupted():
            _write_all(x, data, kernel, inputs, edges, errors)
    if errors:
        first = errors[min(errors)]
        if data.layout.num_shards:
            data.mesh.transport.fail(first)
        raise first


def _write_all(
    x: Tensor, data: Sharded, kernel: Kernel, inputs: list[Any], edges: Any, errors: Any
) -> None:
    if any(map(operator.is_, data.stored, x._data.stored)):
        x._data.changed()
        if x._view is not None:
            x._view.cell.forget(x)  # the operands too, in case Ctrl-C comes before `rebind`
    for_blocks(data.mesh, data.layout, _write, (kernel, errors, data, *inputs))
    if data is x._data and data.stored and data.mesh.is_on_cpus and not edges and x._node is None:
        return  # `x` has the new values already, and neither a history nor copies to renew
    inputs.clear()  # they may be what keeps a view's base from being written in place
    # A new object, since copies on other devices may have been made of the old values.
    result = Sharded(data.mesh, data.layout, data.dtype, data.stored)
    rebind(x, record(result, *edges) if edges else Tensor(result))


def _write(slot: Slot, kernel: Kernel, errors: dict[int, Exception], *blocks: Any) -> None:
    try:
        kernel(slot, *blocks)
    except (FloatingPointError, Warning) as error:
        errors[slot.position] = error


def _private(data: Sharded, owned: list[bool], keep: bool) -> Sharded:
    """`data` with new memory in place of the blocks that something else can see."""

    def kernel(slot: Slot, block: Array) -> Array:
        if owned[slot.position]:
            return block
        return slot.device.clone(block) if keep else slot.empty(data.dtype)

    return compute(data.mesh, data.layout, data.dtype, kernel, data)


def rebind(x: Tensor, result: Tensor) -> Tensor:
    """Give `x` the value and the history of `result`. Under `no_grad` a leaf stays a leaf."""
    view, data = x._view, result._data
    if view is not None and view.path:
        view.write(x, Tensor(data, result._node))
        if view.is_far and view.history.node is None:
            view.show(x, data)  # which spares the next reader a message
        return x
    node = result._node
    if not recording.get():
        node = x._node if view is None else view.history.node
        if node is not None and node.leaf:
            node.marks = ()  # numbers that were taken from the old values are constants now
    if view is None:
        # In one statement, which no signal's handler can split.
        x._data, x._node = data, node
    else:
        view.cell.forget()
        view.store(data, node)
        view.show(x, data)
    return x


def replace(op: str, x: Tensor, result: Tensor) -> Tensor:
    """Make `x` the new tensor `result`, of another shape. Its views stay as they are."""
    node = x._node
    _refuse_leaf(op, node)
    keeps_history = recording.get() or result._data.layout is x._data.layout
    take_place(x, result)
    if not recording.get() and node is not None:
        # Otherwise the old history and gradient have another shape.
        set_node(x, node if keeps_history else Node(x.dtype, leaf=x) if node.leaf else None)
    x._grad = x._grad if keeps_history else None
    return x


def check_out(op: str, out: Any, shape: tuple[int, ...], dtype: np.dtype, casting: Any) -> None:
    """Refuse an `out=` that cannot take a result, before anything is computed."""
    if type(out) is not Tensor:
        raise TypeError(f"{op}: out must be a tensor, not {type(out).__name__}")
    check_writable(op, out)
    if broadcast_shape(shape, out.shape) != out.shape:
        raise ValueError(f"{op}: the result's shape {shape} does not fit out's {out.shape}")
    if dtype != out.dtype and not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"{op}: cannot cast the {dtype} result to {out.dtype} by rule {casting!r}")
