"""Python's operators on tensors. Each is a call of the op that has its ufunc's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import distkit as dk
from distkit import ops
from distkit.core.frames import named
from distkit.engine.native import Operator, TensorBase, call, know

if TYPE_CHECKING:
    import distkit.ops.interop.protocols
    from distkit.engine.tensors import Tensor

    Binary = Callable[[Any, Any], Tensor]

_PLAIN_OPERANDS = frozenset({bool, int, float, complex, np.float64, np.ndarray})
operated: dict[str, Any] = {}  # each op's `Calls`, by its name
know(operated=operated)


def _unary(name: str) -> Callable[[Any], Tensor]:
    return named(lambda self: call(operated[name], (self,)), name)


def _binary(name: str, reflected: bool = False) -> Binary:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) is not type(self) and type(other) not in _PLAIN_OPERANDS:
            return ops.interop.protocols.operate(name, self, other, reflected)
        return call(operated[name], (other, self) if reflected else (self, other))

    return Operator(named(method, name), name, reflected)


def _in_place(name: str) -> Binary:
    def method(self: Tensor, other: Any) -> Any:
        if self._view is None and not self._data.layout.ndim:
            return NotImplemented  # a scalar cannot change, so Python makes a new one
        return call(operated[name], (self, other, self))

    return named(method, name)


def _forms(name: str) -> tuple[Binary, Binary, Binary]:
    return _binary(name), _binary(name, reflected=True), _in_place(name)


def _squaring(power: Binary, is_in_place: bool) -> Binary:
    """As NumPy's operators do: the power of a complex number takes 25 times its square's time."""

    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) is not int or other != 2 or (self._view or self._data).dtype.kind != "c":
            return power(self, other)
        writes = is_in_place and (self._view is not None or self.ndim)
        return dk.square(self, self) if writes else dk.square(self)

    return named(method, "power")


class Operators(TensorBase):
    __slots__ = ()

    __add__, __radd__, __iadd__ = _forms("add")
    __sub__, __rsub__, __isub__ = _forms("subtract")
    __mul__, __rmul__, __imul__ = _forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms("floor_divide")
    __mod__, __rmod__, __imod__ = _forms("remainder")
    __pow__, __rpow__ = _squaring(_binary("power"), False), _binary("power", reflected=True)
    __ipow__ = _squaring(_in_place("power"), True)
    __and__, __rand__, __iand__ = _forms("bitwise_and")
    __or__, __ror__, __ior__ = _forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _forms("left_shift")
    __rshift__, __rrshift__, __irshift__ = _forms("right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _forms("matmul")
    __divmod__, __rdivmod__ = _binary("divmod"), _binary("divmod", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")
