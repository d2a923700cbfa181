"""A tensor's value outside distkit: arrays, numbers and text."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from distkit.core.devices.arrays import read_only
from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.frames import user_frame
from distkit.core.layout.layouts import replicated, rooted, with_length
from distkit.engine.storage.exchange import relaid
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_root
from distkit.engine.toolkit.calls import collective
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.autograd.escapes import carries_gradient, mark

_LOSES_GRADIENT = (
    "a tensor that needs a gradient cannot become a plain array, through which none would flow. "
    "Use distkit's ops (dk.stack for a list of tensors, map_shards with a vjp for another "
    "library's function), or write x.detach(), x.item() or x.numpy() if the value is all you want."
)


def refuse_hidden_gather(what: str) -> TypeError:
    return TypeError(
        f"{what} would quietly bring all shards together. Write x.numpy() in place of x, for a "
        "whole NumPy array on every rank. Or use gather(x) for a replicated tensor, or "
        "x.local_shards for this rank's part."
    )


@collective
def numpy(x: Tensor, root: int | None = None) -> np.ndarray | None:
    if root is not None:
        root = checked_root("numpy", root, x.mesh)
    if x.split is None:
        return HOST.clone(x._data.blocks[0]) if root in (None, x.mesh.rank) else None
    blocks = relaid(x._data, replicated(x.shape) if root is None else rooted(x.shape, root)).blocks
    return HOST.put(blocks[0]) if blocks else None


def item(x: Tensor) -> Any:
    if x.size != 1:
        raise ValueError(f"only a tensor of one element is a number; this has shape {x.shape}")
    return (x._data.blocks[0] if x.split is None else x.numpy()).item()


def as_number(x: Tensor) -> Any:
    """For `float` and `complex`, which other libraries call unasked."""
    value = item(x)
    if x._node is not None and carries_gradient(x):
        mark(x._node)
    return value


def truth(x: Tensor) -> bool:
    if x.size != 1:
        raise ValueError(f"the truth of a tensor of shape {x.shape} is ambiguous; use any or all")
    return bool(item(x))


def as_index(x: Tensor) -> int:
    if x.ndim or x.dtype.kind not in "iu":
        raise TypeError(f"only a 0-d integer tensor is an index, not {x.dtype} {x.shape}")
    return int(item(x))


def _is_sparse_product(frame: FrameType) -> bool:
    is_scipys = str(frame.f_globals.get("__name__")).startswith("scipy.sparse.")
    return is_scipys and frame.f_code.co_name == "_matmul_dispatch"


def as_array(x: Tensor, dtype: Any, copy: bool | None) -> np.ndarray:
    if (x.split is not None or needs_grad(x)) and _is_sparse_product(user_frame(sys._getframe())):
        # SciPy honours no protocol here. It leaves `A @ x` to `x` only if this is what it gets.
        return np.empty((), object)
    if x.split is not None and x.dtype.kind in "biu":
        # NumPy does not say that it wants an index, but only these dtypes can be one.
        fix = "dk.asarray(array)[x]" if x.dtype == bool else "dk.take(array, x, axis=0)"
        refusal = refuse_hidden_gather("Converting a split tensor to an array")
        raise TypeError(f"{refusal} In place of array[x], write {fix}.")
    if x.split is not None:
        raise refuse_hidden_gather("Converting a split tensor to an array")
    if copy is False:
        raise ValueError("a tensor cannot become an array without a copy; see x.local_shards")
    if carries_gradient(x):
        # Not a TypeError, which libraries catch in order to try something else.
        raise RuntimeError(_LOSES_GRADIENT)
    return np.asarray(x.numpy(), dtype)


def as_capsule(x: Tensor, copy: bool | None, options: dict[str, Any]) -> Any:
    """DLPack, by which PyTorch reads other libraries' arrays: the copy that `as_array` gives."""
    if x.split is not None:
        raise BufferError(*refuse_hidden_gather("Exporting a split tensor").args)
    if copy is False:
        raise BufferError("a tensor cannot be exported without a copy; see x.local_shards")
    if carries_gradient(x):
        raise BufferError(_LOSES_GRADIENT)
    return as_array(x, None, None).__dlpack__(**options)


def local(x: Tensor) -> Array:
    blocks, axis, device = x._data.blocks, x.split, x.mesh.devices[0]
    if len(blocks) == 1 or axis is None:
        return read_only(blocks[0])
    length = sum(block.shape[axis] for block in blocks)
    result, start = device.empty(with_length(x.shape, axis, length), x.dtype), 0
    for block in blocks:
        stop = start + block.shape[axis]
        device.copy(result[(slice(None),) * axis + (slice(start, stop),)], block)
        start = stop
    return read_only(result)


def shard_slices(x: Tensor) -> list[tuple[slice, ...]]:
    return [_box(x, shard, shard + 1) for shard in x.shard_indices]


def local_slice(x: Tensor) -> tuple[slice, ...]:
    shards = x.mesh.placement.local_blocks(x._data.layout)
    return _box(x, shards.start, shards.stop)


def _box(x: Tensor, first: int, stop: int) -> tuple[slice, ...]:
    """Where the shards from `first` to `stop`, which may be none, lie in the whole."""
    whole = tuple(slice(0, length) for length in x.shape)
    if x.split is None:
        return whole
    stops = x._data.layout.spans.stops
    return with_length(
        whole, x.split, slice(*(stops[end - 1] if end else 0 for end in (first, stop)))
    )


def as_numpy_text(x: Tensor) -> str:
    """What `print` shows of a tensor of `distkit.numpy`. Only the elements that it shows travel."""
    options, x = np.get_printoptions(), x.detach()
    if x.size <= options["threshold"]:
        return str(x.numpy()[()])
    edge = options["edgeitems"]
    for axis, length in enumerate(x.shape):
        if length > 2 * edge:
            x = x.take([*range(edge + 1), *range(-edge, 0)], axis)  # one more stands for the dots
    with np.printoptions(threshold=0):
        return str(x.numpy())


def show(x: Tensor) -> str:
    """Never communicates, so a split tensor shows its layout and not its values."""
    notes = f"dtype={x.dtype}" + ", requires_grad=True" * x.requires_grad
    if x.split is not None:
        counts = (x._view or x._data).layout.spans.text
        return f"Tensor(shape={x.shape}, split={x.split}, counts={counts}, {notes})"
    values = np.array2string(HOST.put(x._data.blocks[0]), separator=", ", prefix="Tensor(")
    return f"Tensor({values}, {notes})"
