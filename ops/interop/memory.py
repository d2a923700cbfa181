"""What NumPy tells of an array's memory: `base`, `flags`, and whether two arrays overlap."""

import weakref
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import either_order, in_order, is_contiguous, share_cell
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.stages import ReadOnly, dense_strides
from distkit.engine.toolkit.views import History, View, is_scalar, shared
from distkit.ops.creation import places_along
from distkit.ops.interop.conversion import asarray
from distkit.ops.shape.axes import with_ndim

_LOCKED = ReadOnly("a tensor that is not writeable", lambda x: x, tuple)
_LOCKED.refusal = "this tensor is read-only, since flags.writeable is False"
_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable"}
_LETTERS |= {"A": "aligned", "X": "writebackifcopy", "B": "behaved", "CA": "carray", "FA": "farray"}


def base_of(x: Tensor) -> Tensor | None:
    view = x._view
    if view is None or (owner := view.cell.owner()) is x:
        return None
    if not share_cell(owner, x):
        # Views do not keep their base alive, so that it can be written in place. This is its twin.
        cell = view.cell
        history = History(None, ()) if view.history.path else view.history
        owner = Tensor(cell.whole()._data, history.node)
        View(owner, cell, history, (), cell.order is not None, None)
        cell.owner = weakref.ref(owner)
    return owner


class Flags:
    """`x.flags`, by attribute or by NumPy's keys. Only `writeable` can be set."""

    __slots__ = ("_x",)
    aligned, writebackifcopy = True, False

    def __init__(self, x: Tensor) -> None:
        self._x = x

    c_contiguous = contiguous = property(lambda self: is_contiguous(self._x, "C"))
    f_contiguous = fortran = property(lambda self: is_contiguous(self._x, "F"))
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)
    owndata = property(lambda self: base_of(self._x) is None)
    behaved = property(lambda self: self.writeable)
    carray = property(lambda self: self.writeable and self.c_contiguous)
    farray = property(lambda self: self.writeable and self.fnc)

    @property
    def writeable(self) -> bool:
        view = self._x._view
        if view is None:
            return not is_scalar(self._x)
        return not any(stage.refusal for stage in view.history.path + view.path)

    @writeable.setter
    def writeable(self, flag: bool) -> None:
        if bool(flag) == self.writeable:
            return
        if is_scalar(self._x):
            raise ValueError("flags: a scalar cannot be made writeable; dk.array(x) is")
        view = shared(self._x)
        if not flag:
            view.path += (_LOCKED,)
        elif view.path[-1:] == (_LOCKED,):
            view.path = view.path[:-1]
        else:
            raise ValueError("flags: this view cannot be made writeable; write to a .copy()")

    def __getitem__(self, key: str) -> bool:
        if not key.isupper() or not hasattr(self, name := _LETTERS.get(key, key.lower())):
            raise KeyError(f"unknown flag {key!r}")
        return getattr(self, name)

    def __setitem__(self, key: str, flag: bool) -> None:
        if key not in ("W", "WRITEABLE"):
            raise KeyError(f"flags: only WRITEABLE can be set, not {key!r}")
        self.writeable = flag

    def __repr__(self) -> str:
        return "".join(f"  {_LETTERS[key].upper()} : {self[key]}\n" for key in "CFOWAX")


@op(method=True, check=False, step=False)
def setflags(x: Tensor, write: bool | None = None) -> None:
    """With `write=False`, `x` and the views that are then taken of it refuse writes."""
    if write is not None:
        Flags(x).writeable = write


@op(check=False)
def isfortran(x: Any) -> bool:
    """Whether NumPy would have `x` in Fortran order, and not in C order too."""
    return either_order(x) == "F"


@op(step=False, view=True)
def asfortranarray(data: Operand, dtype: DType = None) -> Tensor:
    """With at least one axis: `data` if NumPy would have it in Fortran order, and else a copy."""
    x = asarray(data, dtype)
    return in_order(x if x.ndim else with_ndim(x, 1), "F", data)


@op(step=False)
def require(data: Operand, dtype: DType = None, requirements: Any = None) -> Tensor:
    """`data` if it has the dtype and the flags, such as "C", "F", "W" or "O"; else a copy."""
    wanted = {key.upper()[:1] for key in requirements or ()} - {"E"}
    if wanted >= {"C", "F"}:
        raise ValueError('require: cannot give both "C" and "F" order')
    x = asarray(data, dtype)
    if all(Flags(x)[key] for key in wanted):
        return x
    order = "F" if "F" in wanted else "C" if "C" in wanted else either_order(x)
    return in_order(dk.asarray(snapshot(x)), order)


def _addresses(x: Tensor) -> Tensor:
    """Where each real number of the view `x` would lie in NumPy's memory."""
    view = x._view
    whole = view.cell.whole()
    places = dk.zeros_like(whole, np.int64)
    for axis, stride in enumerate(dense_strides(whole.shape, view.cell.order)):
        places = places + stride * places_along(whole, axis)
    places = places * (2 + 2j) + 1j if whole.dtype.kind == "c" else places
    for stage in view.history.path + view.path:
        places = stage.read(places)
    return dk.stack([places.real, places.imag]) if places.dtype.kind == "c" else places


def _overlap(a: Any, b: Any, is_exact: bool) -> bool:
    if type(a) is not Tensor or type(b) is not Tensor:
        return type(a) is not Tensor and type(b) is not Tensor and np.shares_memory(a, b)
    if not (a.size and b.size and (a is b or share_cell(a, b))):
        return False
    if a is b or a._view.is_whole or b._view.is_whole:
        return True
    first, second = _addresses(a), _addresses(b)
    if is_exact:
        return bool(dk.isin(first, second).any())
    return bool(first.min() <= second.max()) and bool(second.min() <= first.max())


@op
def shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Whether a write to one tensor can change the other. The answer is always exact."""
    return _overlap(a, b, is_exact=True)


@op
def may_share_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Whether the stretches of memory that NumPy would give two tensors overlap."""
    return _overlap(a, b, is_exact=False)
