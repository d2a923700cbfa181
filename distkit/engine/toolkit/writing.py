"""Writing to a tensor without changing any other."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_unshared
from distkit.core.devices.base import Array
from distkit.core.interrupts import Uninterrupted
from distkit.core.layout.layouts import broadcast_shape
from distkit.engine.fusion.scheduler import release_readers
from distkit.engine.fusion.sizes import is_large
from distkit.engine.storage.sharded import Kernel, Sharded, Slot, compute, per_block
from distkit.engine.tape import Node, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.lost_writes import warn_if_lost
from distkit.engine.toolkit.recording import Edge, record


def _holders(x: Any) -> int:
    return sys.getrefcount(x._data)


class _Probe:
    __slots__ = ("_data",)

    def __init__(self) -> None:
        self._data = object()


_ALONE = _holders(_Probe())


def check_writable(op: str, x: Tensor) -> None:
    if x._node is not None and x._node.leaf and recording.get():
        raise RuntimeError(
            f"{op}: cannot write to a leaf tensor that requires a gradient; "
            "do the update inside `with dk.no_grad():`"
        )
    if x._origin:
        warn_if_lost(op, x)


def owned_blocks(x: Tensor) -> list[bool]:
    """For each local block of `x`, whether nothing else can see it.

    Ask before taking any reference to `x._data`, since references are what is counted.
    """
    alone = _holders(x) <= _ALONE
    blocks = x._data.blocks
    return [alone and is_unshared(blocks, position) for position in range(len(blocks))]


def overwrite(
    x: Tensor,
    kernel: Kernel,
    *operands: Any,
    keep: bool | Kernel = False,
    edges: Sequence[Edge] = (),
    owned: list[bool] | None = None,
) -> None:
    """Have `kernel(slot, out, *operands)` fill each block of `x`; tensors stand for their blocks.

    `out` is `x`'s own memory if nothing shares it, else new memory, into which the old values
    are copied first if `keep`. That may be a kernel, which gives a copy of those that stay.
    `edges` become `x`'s history. `owned` is for a caller that has asked `owned_blocks` already.

    All local blocks are written or none: memory is allocated first, and signals wait until the
    end, as do floating-point errors, which NumPy too raises after it has written.
    """
    if keep is True:
        reclaim(x)
    owned = owned_blocks(x) if owned is None else owned
    inputs = [value._data if type(value) is Tensor else value for value in operands]
    data = x._data if all(owned) else _private(x._data, owned, keep)
    errors: dict[int, Exception] = {}

    def write(slot: Slot, block: Array, *args: Any) -> None:
        try:
            kernel(slot, block, *args)
        except (FloatingPointError, Warning) as error:
            errors[slot.position] = error

    with Uninterrupted():
        if any(owned):
            x._data.changed()
        per_block(data.mesh, data.layout, write, data, *inputs)
        # A new object, since copies on other devices may have been made of the old values.
        rebind(x, record(Sharded(data.mesh, data.layout, data.dtype, data.blocks), *edges))
    if errors:
        first = errors[min(errors)]
        if data.layout.num_shards:
            data.mesh.transport.fail(first)
        raise first


def reclaim(x: Tensor) -> None:
    """Finish deferred work that reads `x`, which is cheaper than to copy `x` for a small write."""
    if x._data.traits and is_large(x._data.layout) and not all(owned_blocks(x)):
        release_readers(x._data)


def _private(data: Sharded, owned: list[bool], keep: bool | Kernel) -> Sharded:
    """`data` with new memory in place of the blocks that something else can see."""

    def kernel(slot: Slot, block: Array) -> Array:
        if owned[slot.position]:
            return block
        if callable(keep):
            return keep(slot, block)
        return slot.device.clone(block) if keep else slot.empty(data.dtype)

    return compute(data.mesh, data.layout, data.dtype, kernel, data)


def rebind(x: Tensor, result: Tensor) -> Tensor:
    """Give `x` the value and the history of `result`. Under `no_grad` a leaf stays a leaf."""
    node, grad = result._node if recording.get() else x._node, x._grad
    if not recording.get() and x._data.layout is not result._data.layout:
        # The old history and gradient have another shape.
        is_leaf = x._node is not None and x._node.leaf
        node, grad = Node(result.dtype, leaf=x) if is_leaf else None, None
    if node is not None and node.leaf and not recording.get():
        node.marks = ()  # numbers that were taken from the old values are constants now
    # In one statement, which no signal's handler can split.
    x._data, x._node, x._grad = result._data, node, grad
    return x


def replace(op: str, x: Tensor, fn: Callable[..., Tensor], *args: Any) -> Tensor:
    """The in-place form of `fn`."""
    x._origin = None  # a new shape would not reach a view's source in PyTorch either
    check_writable(op, x)
    return rebind(x, fn(x, *args))


def check_out(op: str, out: Any, shape: tuple[int, ...], dtype: np.dtype, casting: Any) -> None:
    """Refuse an `out=` that cannot take a result, before anything is computed."""
    if type(out) is not Tensor:
        raise TypeError(f"{op}: out must be a tensor, not {type(out).__name__}")
    check_writable(op, out)
    if broadcast_shape(shape, out.shape) != out.shape:
        raise ValueError(f"{op}: the result's shape {shape} does not fit out's {out.shape}")
    if dtype != out.dtype and not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"{op}: cannot cast the {dtype} result to {out.dtype} by rule {casting!r}")
