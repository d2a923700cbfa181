"""`LinearOperator`: anything that multiplies a split vector."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tape import recording, set_recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.linalg.vectors import conjugated
from distkit.ops.sparse.matrices import csr_array, is_scipy_sparse

Function = Callable[[Tensor], Any]


class LinearOperator:
    """A matrix that is given by its product with a vector, as a function of tensors.

    Without `rmatvec`, the adjoint is the gradient of `matvec`. Without `dtype`, one product with
    zeros finds it.
    """

    __array_ufunc__ = None
    ndim = 2

    def __init__(
        self,
        shape: Any,
        matvec: Function,
        rmatvec: Function | None = None,
        matmat: Function | None = None,
        dtype: Any = None,
        rmatmat: Function | None = None,
    ) -> None:
        self.shape = tuple(map(int, shape))
        if len(self.shape) != 2 or min(self.shape) < 0:
            raise ValueError(f"LinearOperator: the shape must be two lengths, not {shape}")
        self._matvec, self._rmatvec, self._matmat, self._rmatmat = matvec, rmatvec, matmat, rmatmat
        if dtype is None:
            dtype = self.matvec(dk.zeros(self.shape[1], np.int8, split=0)).dtype
        self.dtype = np.dtype(dtype)

    def __repr__(self) -> str:
        return f"<LinearOperator of shape {self.shape}, {self.dtype}>"

    def __matmul__(self, x: Any) -> Any:
        if isinstance(x, LinearOperator):
            if x.shape[0] != self.shape[1]:
                raise ValueError(f"matmul: shapes {self.shape} and {x.shape} do not match")
            shape, dtype = (self.shape[0], x.shape[1]), np.result_type(self.dtype, x.dtype)
            return LinearOperator(
                shape, lambda v: self @ (x @ v), lambda v: x.H @ (self.H @ v), None, dtype
            )
        x = as_tensor(x)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} have no common inner axis")
        if x.ndim == 2 and self._matmat is None:
            return dk.stack([self @ x[:, i] for i in range(x.shape[1])], 1)
        function: Any = self._matvec if x.ndim == 1 else self._matmat
        y, wanted = as_tensor(function(x), x.mesh), (self.shape[0], *x.shape[1:])
        if y.size != np.prod(wanted):
            raise ValueError(f"LinearOperator: the function returned shape {y.shape}, not {wanted}")
        return y if y.shape == wanted else y.reshape(wanted)

    __call__ = dot = matvec = matmat = __matmul__

    def rmatvec(self, x: Any) -> Any:
        """The adjoint's product."""
        return self.H @ x

    rmatmat = rmatvec

    def adjoint(self) -> LinearOperator:
        back = self._rmatvec or self._by_gradient
        return LinearOperator(
            self.shape[::-1], back, self._matvec, self._rmatmat, self.dtype, self._matmat
        )

    def transpose(self) -> LinearOperator:
        def forward(x: Tensor) -> Tensor:
            return conjugated(self.H @ conjugated(x))

        def back(x: Tensor) -> Tensor:
            return conjugated(self @ conjugated(x))

        return LinearOperator(self.shape[::-1], forward, back, dtype=self.dtype)

    H, T = functools.cached_property(adjoint), property(transpose)

    def _by_gradient(self, y: Tensor) -> Any:
        dtype, is_recorded = np.result_type(self.dtype, y.dtype, 1.0), recording.get()
        with set_recording(True):
            x = dk.zeros(self.shape[1], dtype, split=0, device=y.mesh).requires_grad_()
            image = self @ x
        if not image.requires_grad:
            raise TypeError("LinearOperator: matvec has no gradient, so the adjoint needs rmatvec")
        return dk.grad(image, x, y, retain_graph=True, create_graph=is_recorded)[0]

    def __mul__(self, other: Any) -> Any:
        if np.ndim(other):
            return self @ other
        dtype = np.result_type(self.dtype, getattr(other, "dtype", other))
        return LinearOperator(
            self.shape,
            lambda x: other * (self @ x),
            lambda x: np.conj(other) * (self.H @ x),
            None,
            dtype,
        )

    def __rmul__(self, other: Any) -> Any:
        return NotImplemented if np.ndim(other) else self * other

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> LinearOperator:
        b = aslinearoperator(other)
        if b.shape != self.shape:
            raise ValueError(f"add: the operators' shapes {self.shape} and {b.shape} differ")
        dtype = np.result_type(self.dtype, b.dtype)
        return LinearOperator(
            self.shape, lambda x: self @ x + b @ x, lambda x: self.H @ x + b.H @ x, None, dtype
        )

    def __sub__(self, other: Any) -> LinearOperator:
        return self + -aslinearoperator(other)


def aslinearoperator(A: Any) -> LinearOperator:
    """A sparse or dense matrix as a `LinearOperator`."""
    if isinstance(A, LinearOperator):
        return A
    if hasattr(A, "matvec"):
        raise TypeError(
            "SciPy's LinearOperator would gather each vector; make a "
            "distkit.sparse.linalg.LinearOperator, whose functions get tensors"
        )
    matrix: Any = csr_array(A) if is_scipy_sparse(A) else A
    matrix = matrix if isinstance(matrix, csr_array) else as_tensor(matrix)

    def forward(x: Tensor) -> Any:
        return matrix @ x

    def back(x: Tensor) -> Tensor:
        return conjugated(matrix.T @ conjugated(x))

    return LinearOperator(matrix.shape, forward, back, forward, matrix.dtype, back)


def square_operator(name: str, A: Any, like: Tensor) -> LinearOperator:
    """A matrix, or a plain function, for vectors such as `like`."""
    if callable(A) and not hasattr(A, "shape"):
        A = LinearOperator((len(like),) * 2, A, dtype=as_tensor(A(Tensor(like._data))).dtype)
    operator = aslinearoperator(A)
    if operator.shape != (len(like),) * 2:
        raise ValueError(f"{name}: shapes {operator.shape} and {like.shape} make no square system")
    return operator


def keeping_layout(operator: LinearOperator | None) -> Function:
    """The product, laid out like its operand, so that the vectors of a solve never move."""
    if operator is None:
        return lambda x: x
    return lambda x: relayout(operator @ x, x._data.layout)
