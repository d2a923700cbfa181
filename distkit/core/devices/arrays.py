"""Questions about an array, whichever library made it."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, GpuArray


def view_at(array: Array, index: tuple[Any, ...]) -> Array:
    """`array[index]`, but a view even where that would be a scalar."""
    whole: Any = (*index, ...)
    return array[whole]


def is_gpu_array(value: Any) -> bool:
    # If CuPy was never imported, nothing can be one of its arrays.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_gpu_array(value)


def address(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def to_host(array: Array) -> Array:
    """`array` itself if it is on the host, else a C-ordered copy there."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    # CuPy copies on the current device's stream, not on the array's.
    with array.device:
        return array.get()


def read_only(array: Array) -> Array:
    """A view to hand to the user. CuPy has no read-only arrays."""
    view = array.view()
    if isinstance(view, np.ndarray):
        view.flags.writeable = False
    return view


def _references(arrays: list[Array], position: int) -> tuple[int, int]:
    return sys.getrefcount(arrays[position]), sys.getrefcount(arrays[position].base)


# Measured rather than assumed, since what the count includes differs between Pythons.
_ALONE = _references([np.empty(1).view()], 0)


def is_unshared(arrays: list[Array], position: int) -> bool:
    """Whether this list alone can reach the memory of the C-ordered array at `position`.

    Every view refers to the array that owns its memory, so reference counts reveal other
    tensors, values saved for backward and the user's own arrays alike.
    """
    own, of_base = _references(arrays, position)
    array = arrays[position]
    if own > _ALONE[0] or not array.flags.c_contiguous:
        return False
    if array.base is not None and (of_base > _ALONE[1] or not _owns_memory(array.base)):
        return False
    return bool(array.flags.writeable) if isinstance(array, np.ndarray) else _sole_pointer(array)


def _owns_memory(base: Any) -> bool:
    return is_array(base) and bool(base.flags.owndata)


def _other_holders(holder: Any, name: str) -> int:
    """How many references there are to an attribute's value, apart from `holder`'s."""
    return sys.getrefcount(getattr(holder, name)) - _ONE_HOLDER


_PROBE = SimpleNamespace(value=object())
_ONE_HOLDER = sys.getrefcount(_PROBE.value)


def _sole_pointer(array: GpuArray) -> bool:
    """Whether only this CuPy array and its base lead to its allocation.

    The results of `as_strided` and `from_dlpack` have no base and claim to own their memory. But
    every array holds a pointer object, `data`, and every pointer holds the allocation, `mem`.
    """
    cuda = sys.modules["cupy"].cuda
    own_kinds = (cuda.memory.PooledMemory, cuda.Memory, cuda.MemoryAsync, cuda.ManagedMemory)
    if not isinstance(array.data.mem, own_kinds):
        return False
    pointers, allocations = _other_holders(array, "data"), _other_holders(array.data, "mem")
    if array.base is None:
        return (pointers, allocations) == (0, 0)
    if array.base.data is array.data:
        return (pointers, allocations) == (1, 0)
    return (pointers, allocations, _other_holders(array.base, "data")) == (0, 1, 0)
