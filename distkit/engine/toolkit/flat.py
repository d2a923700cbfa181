"""`x.flat`: a tensor's elements by their places in C order."""

import operator
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor


def _compared(name: str) -> Any:
    return lambda self, other: getattr(operator, name)(self.copy(), other)


class Flat:
    """Reads give copies, and writes go to `base`. To any op it is the flattened tensor."""

    __slots__ = ("base", "index")

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    def copy(self) -> Tensor:
        return self.base.flatten()

    @property
    def coords(self) -> tuple[int, ...]:
        return self._point(self.index)

    def _point(self, place: int) -> tuple[int, ...]:
        if not -len(self) <= place < len(self):
            raise IndexError(f"flat: index {place} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(place % len(self), self.base.shape)))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "Flat":
        return self

    def __next__(self) -> Tensor:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, index: Any) -> Tensor:
        if type(index) is int or isinstance(index, np.integer):
            return self.base[self._point(int(index))]
        return self.copy()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        """As in NumPy, the values are repeated or cut short to fit."""
        x = self.base
        if (type(index) is int or isinstance(index, np.integer)) and not np.ndim(values):
            x[self._point(int(index))] = values
            return
        split = None if x.split is None else 0
        if index is ... or (type(index) is slice and index == slice(None)):
            dk.putmask(x, dk.ones_like(x, bool), values)
        elif type(index) is slice:
            places = dk.arange(*index.indices(x.size), split=split, device=x.mesh)
            dk.put(x, places, values)
        else:
            places = dk.asarray(index, device=x.mesh)
            dk.put(x, dk.flatnonzero(places) if places.dtype == bool else index, values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.copy().__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(
            *[x.copy() if type(x) is Flat else x for x in inputs], **kwargs
        )

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.base.__array_function__(func, (), args, kwargs)

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _compared, ("eq", "ne", "lt", "le", "gt", "ge")
    )
