"""Writing to a tensor without changing any other."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.devices.arrays import is_unshared
from distkit.devices.base import Array
from distkit.layout.layouts import broadcast_shape
from distkit.storage.sharded import Kernel, Sharded, Slot, compute
from distkit.tape import Node, recording
from distkit.tensors import Tensor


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


def owned_blocks(x: Tensor) -> list[bool]:
    """For each local block of `x`, whether nothing else can see it.

    Ask before taking any reference to `x._data`, since references are what is counted.
    """
    alone = _holders(x) <= _ALONE
    blocks = x._data.blocks
    return [alone and is_unshared(blocks, position) for position in range(len(blocks))]


def overwrite(x: Tensor, kernel: Kernel, *operands: Any, keep: bool = False) -> None:
    """Have `kernel(slot, out, *operands)` fill each block of `x`; tensors stand for their blocks.

    `out` is `x`'s own memory if nothing shares it, else new memory, into which the old values
    are copied first if `keep`. The caller deals with the tape.
    """
    owned = owned_blocks(x)
    data = x._data

    def write(slot: Slot, block: Array, *args: Any) -> Array:
        if not owned[slot.position]:
            block = slot.device.clone(block) if keep else slot.empty(data.dtype)
        kernel(slot, block, *args)
        return block

    inputs = [value._data if type(value) is Tensor else value for value in operands]
    if any(owned):
        data.changed()
    x._data = compute(data.mesh, data.layout, data.dtype, write, data, *inputs)


def rebind(x: Tensor, result: Tensor) -> Tensor:
    """Give `x` the value and the history of `result`. Under `no_grad` a leaf stays a leaf."""
    before: Sharded = x._data
    x._data = result._data
    if recording.get():
        x._node = result._node
    elif before.layout is not x._data.layout:
        # The old history and gradient have another shape.
        is_leaf = x._node is not None and x._node.leaf
        x._node, x._grad = Node(x.dtype, leaf=x) if is_leaf else None, None
    return x


def replace(op: str, x: Tensor, fn: Callable[..., Tensor], *args: Any) -> Tensor:
    """The in-place form of `fn`."""
    check_writable(op, x)
    return rebind(x, fn(x, *args))


def check_out(op: str, out: Any, shape: tuple[int, ...], dtype: np.dtype, casting: Any) -> None:
    """Refuse an `out=` that cannot take a result, before anything is computed."""
    check_writable(op, out)
    if broadcast_shape(shape, out.shape) != out.shape:
        raise ValueError(f"{op}: the result's shape {shape} does not fit out's {out.shape}")
    if dtype != out.dtype and not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"{op}: cannot cast the {dtype} result to {out.dtype} by rule {casting!r}")
