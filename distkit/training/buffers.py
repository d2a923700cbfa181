"""The caller's own NumPy, CuPy or DLPack arrays, to be written to."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array, Device
from distkit.core.devices.choose import choose_devices
from distkit.core.devices.cpu import HOST
from distkit.core.devices.dtypes import bfloat16
from distkit.core.devices.foreign import is_torch, is_torch_bfloat16, tracked_by_torch
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, is_record, leaves, spelled
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.intake import unmasked

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
# Ranks pair their arrays by position, so a list that is filtered on each rank mixes them up.
_FOR_NONE = {
    "all_reduce": (
        "; give a parameter that has no gradient one of zeros, as in `p.grad = "
        "torch.zeros_like(p)`, so that every rank lists the same parameters"
    ),
    "clip_global_norm": "; leave out the parameters that have no gradient",
}


class Buffer(NamedTuple):
    array: Array  # shares the caller's memory
    device: Device


def buffer_of(op: str, value: Any, mesh: Mesh) -> Buffer:
    if not is_array(value) and not hasattr(value, "__dlpack__"):
        raise TypeError(
            f"{op} works in place on NumPy, CuPy or DLPack arrays, not on {type(value).__name__}"
            + (_FOR_NONE.get(op, "") if value is None else "")
        )
    if type(value) is Tensor:
        # Its DLPack export is a copy, so the result would be lost.
        raise TypeError(f"{op} works in place on NumPy, CuPy or DLPack arrays, not on Tensor")
    if np.ma.isMaskedArray(value):
        value = unmasked(value)
    if is_torch(value):
        _tell_autograd(op, value)
    if is_torch_bfloat16(value):
        # NumPy's DLPack lacks it.
        array, device = buffer_of(op, value.detach().view(sys.modules["torch"].int16), mesh)
        return Buffer(array.view(bfloat16()), device)
    device = _device_of(value, mesh)
    if not is_array(value):
        # PyTorch exports only what its autograd does not track.
        value = device.call(device.xp.from_dlpack, getattr(value, "detach", lambda: value)())
    if value.dtype != checked_dtype(value.dtype):
        raise TypeError(f"{op}: dtype {value.dtype.str} is not in this machine's byte order")
    if not getattr(value.flags, "writeable", True):
        raise ValueError(f"{op} works in place, but an array of shape {value.shape} is read-only")
    return Buffer(value, device)


def _tell_autograd(op: str, tensor: Any) -> None:
    """PyTorch sees no write through DLPack, and would give the gradient of the old values."""
    if tracked_by_torch(tensor) and not tensor.is_leaf:
        raise RuntimeError(
            f"{op} works in place and has no gradient, but a PyTorch tensor of shape "
            f"{tuple(tensor.shape)} has a history. Pass its detach().clone(), or call "
            "backward first and pass the gradients."
        )
    if not tensor.is_inference():
        # A backward pass that saved it then raises, as after PyTorch's own writes.
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def _device_of(value: Any, mesh: Mesh) -> Device:
    kind, number = (None, 0) if isinstance(value, np.ndarray) else value.__dlpack_device__()
    if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        return HOST
    name = f"cuda:{number}"
    return next((d for d in mesh.devices if str(d) == name), None) or choose_devices(name)[0]


def entries_of(op: str, arrays: Any, mesh: Mesh) -> tuple[list[Any], list[str]]:
    """The entries of `arrays`, and for each its place if that lies in a mapping or dataclass.

    Each value in those is what the call would take by itself: an array, or a list of entries.
    """
    if is_array(arrays) or hasattr(arrays, "__dlpack__"):
        return [arrays], [""]
    if not is_record(arrays):
        arrays = list(arrays)
        if not any(map(is_record, arrays)):
            return arrays, [""] * len(arrays)
    values = list(leaves(arrays).values()) if is_record(arrays) else []
    if values and all(_could_be_replicas(value, mesh) for value in values):
        raise ValueError(
            f"{op}: each list here could hold separate arrays, or one array's replica on each "
            "device. Put separate arrays under keys of their own, and replicas in a second pair "
            "of brackets: {'w': [[w0, w1]]}."
        )
    # Sorted, since ranks may have filled their mappings in different orders.
    named = sorted(_named_entries(arrays, ()), key=lambda pair: pair[0])
    return [entry for _, entry in named], [name for name, _ in named]


def _named_entries(value: Any, at: Path) -> Iterator[tuple[str, Any]]:
    for path, leaf in leaves(value, path=at).items():
        if not isinstance(leaf, list | tuple):
            yield spelled("arrays", path), leaf
            continue
        for position, entry in enumerate(leaf):
            if is_record(entry):
                yield from _named_entries(entry, (*path, position))
            else:
                yield spelled("arrays", (*path, position)), entry


def _could_be_replicas(value: Any, mesh: Mesh) -> bool:
    if not isinstance(value, list | tuple) or not len(value) == len(mesh.devices) > 1:
        return False
    shapes = {getattr(entry, "shape", None) for entry in value}
    return len(shapes) == 1 and None not in shapes


def replicas_of(op: str, entries: list[Any], mesh: Mesh) -> tuple[list[list[Buffer]], bool]:
    """Each of `entries` as a list of its replicas, and whether the entries were lists."""
    nested = [isinstance(entry, list | tuple) for entry in entries]
    if not any(nested):
        flat = [buffer_of(op, entry, mesh) for entry in entries]
        if len(gpus := sorted({str(b.device) for b in flat} - {"cpu"})) > 1:
            raise ValueError(
                f"{op}: this flat list spans several GPUs, {gpus}. For one replica per device, "
                "make each entry a list of its replicas."
            )
        return [[buffer] for buffer in flat], False
    if not all(nested) or any(len(entry) != len(mesh.devices) for entry in entries):
        raise ValueError(
            f"{op}: if one entry is a list, each must be a list with a replica for each of this "
            f"rank's {len(mesh.devices)} devices"
        )
    listed = [[buffer_of(op, replica, mesh) for replica in entry] for entry in entries]
    for replicas in listed:
        if len(forms := {form_of(replica) for replica in replicas}) > 1:
            raise ValueError(f"{op}: the replicas of one entry differ: {sorted(forms)}")
    return listed, True


def form_of(buffer: Buffer) -> str:
    return f"{buffer.array.dtype} {buffer.array.shape} on {buffer.device.kind}"


def arrays_of(buffers: Sequence[Buffer]) -> list[Array]:
    return [buffer.array for buffer in buffers]
