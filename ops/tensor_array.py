"""Tensor arrays: per-step results, through which gradients flow."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import copy_of
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.shape.joining import concat, stack


class TensorArray:
    """A growing list of tensors of one dtype, which the first element sets unless it is given.

    Elements are values: later writes to a tensor do not change what was stored.
    """

    def __init__(self, dtype: Any = None, initialized_list: Iterable[Any] | None = None) -> None:
        self.dtype = None if dtype is None else checked_dtype(dtype)
        self._elements: dict[int, Tensor] = {}
        self._length = 0
        if type(initialized_list) is Tensor:
            raise TypeError("initialized_list must be a list of tensors, not one tensor")
        for element in () if initialized_list is None else initialized_list:
            self.append(element)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"TensorArray(length={self._length}, dtype={self.dtype})"

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(self._length))

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, slice):
            return TensorArray(self.dtype, [self[j] for j in range(self._length)[i]])
        position = self._position(i)
        if position not in self._elements:
            raise IndexError(
                f"element {position} of this TensorArray of length {self._length} was never written"
            )
        return copy_of(snapshot(self._elements[position]), self._elements[position])

    def __setitem__(self, i: Any, x: Any) -> None:
        position, x = self._position(i), as_tensor(x)
        if self.dtype is not None and x.dtype != self.dtype:
            raise TypeError(f"this TensorArray holds {self.dtype}, not {x.dtype}; use astype")
        self.dtype = x.dtype
        self._elements[position] = copy_of(snapshot(x), x)
        self._length = max(self._length, position + 1)

    def append(self, x: Any) -> None:
        """Write `x` at the end."""
        self[self._length] = x

    def _position(self, i: Any) -> int:
        if isinstance(i, Tensor | np.ndarray):
            if i.size != 1 or i.dtype.kind not in "iu":
                raise TypeError(f"an index must be one integer, not {i.dtype} {i.shape}")
            i = i.item()
        position = operator.index(i)
        if position < -self._length:
            raise IndexError(f"index {position} is before the start of {self._length} elements")
        return position + self._length if position < 0 else position


def _checked(op: str, array: Any) -> TensorArray:
    if not isinstance(array, TensorArray):
        raise TypeError(
            f"{op}: expected a TensorArray, not {type(array).__name__}; see create_array"
        )
    return array


@op(check=False)
def create_array(dtype: DType, initialized_list: Iterable[Any] | None = None) -> TensorArray:
    """A TensorArray of `dtype`, holding the elements of `initialized_list`."""
    return TensorArray(dtype, initialized_list)


@op(check=False)
def array_write(x: Operand, i: Any, array: TensorArray | None = None) -> TensorArray:
    """Store `x` at `i`, growing the array if need be. Returns the array, a new one if None."""
    array = TensorArray() if array is None else _checked("array_write", array)
    array[i] = x
    return array


@op(check=False)
def array_read(array: TensorArray, i: Any) -> Tensor:
    """The element at `i`, an int or a one-element integer tensor; IndexError if never written."""
    element: Tensor = _checked("array_read", array)[i]
    return element


@op(check=False)
def array_length(array: TensorArray) -> int:
    """One more than the highest index written."""
    return len(_checked("array_length", array))


@op(check=False)
def tensor_array_to_tensor(
    array: TensorArray, axis: int = 1, use_stack: bool = False
) -> tuple[Tensor, Tensor]:
    """The elements joined along `axis`, and each one's extent along it (ones when stacking)."""
    elements = list(_checked("tensor_array_to_tensor", array))
    joined = (stack if use_stack else concat)(elements, axis)
    extents = [1 if use_stack else x.shape[axis] for x in elements]
    return joined, as_tensor(np.array(extents, np.int64), joined.mesh)
