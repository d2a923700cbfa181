"""The user's sparse matrix."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.mesh import Mesh, get_mesh
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, mesh_of
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.views import as_array
from distkit.ops.linalg.vectors import conjugated
from distkit.ops.reductions.scattering import added_at
from distkit.ops.sparse import assembly
from distkit.ops.sparse.pattern import Pattern
from distkit.ops.sparse.products import product, sampled


def is_scipy_sparse(value: Any) -> bool:
    # If SciPy's module was never imported, nothing can be one of its matrices.
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def issparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix, distkit's or SciPy's."""
    return isinstance(x, csr_array) or is_scipy_sparse(x)


def _parts(given: Any, shape: Any, counts: Sequence[int] | None) -> assembly.Parts:
    import scipy.sparse

    if isinstance(given, csr_array):
        if given._transposed or counts not in (None, given.counts):
            return assembly.from_triplets(given._triplets(), given.shape, counts)
        return given._pattern, given.data
    if type(given) is Tensor:
        places = dk.nonzero(given)
        return assembly.from_triplets(
            (given[places], *places), assembly.checked_shape(given.shape), counts
        )
    if type(given) is tuple and len(given) == 3:
        return assembly.from_compressed(given, shape, counts)
    if type(given) is tuple and len(given) == 2 and np.ndim(given[0]):
        return assembly.from_triplets((given[0], *given[1]), shape, counts)
    return assembly.from_scipy(get_mesh(), scipy.sparse.csr_array(given), counts)


class csr_array:
    """A sparse matrix that is split by rows. Every call is collective.

    Args:
        arg1: any sparse or dense matrix, `(data, (rows, columns))`, `(data, indices, indptr)` or
            a shape. The arrays may be split tensors, and gradients reach `data`.
        copy: ignored; a matrix never shares its values with what it was made from.
        counts: the shards' numbers of rows; balanced unless given.
    """

    __array_ufunc__ = None  # so that arrays and tensors leave their operators to this class
    __array_priority__ = 20.0
    ndim = 2

    def __init__(
        self,
        arg1: Any,
        shape: Any = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        counts: Sequence[int] | None = None,
    ) -> None:
        pattern, data = _parts(arg1, shape, None if counts is None else tuple(counts))
        if shape is not None and tuple(shape) != pattern.shape:
            raise ValueError(f"csr_array: shape={shape}, but the matrix has shape {pattern.shape}")
        data = snapshot(data) if dtype is None else data.astype(checked_dtype(dtype))
        self._pattern, self._values, self._transposed = pattern, as_array(data), False

    @classmethod
    def _of(cls, pattern: Pattern, data: Tensor, transposed: bool = False) -> csr_array:
        made = cls.__new__(cls)
        made._pattern, made._values, made._transposed = pattern, data, transposed
        return made

    def _with(self, data: Tensor) -> csr_array:
        return self._of(self._pattern, relayout(data, self._pattern.entries), self._transposed)

    @property
    def data(self) -> Tensor:
        """The stored values, in order of the rows: a split tensor, which may need a gradient."""
        return self._values

    @data.setter
    def data(self, values: Any) -> None:
        values = as_tensor(values, self.mesh)
        if values.shape != (self.nnz,):
            raise ValueError(f"csr_array: data must have shape {(self.nnz,)}, not {values.shape}")
        self._values = relayout(values, self._pattern.entries)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape[:: -1 if self._transposed else 1]

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nnz(self) -> int:
        return self._pattern.entries.size

    @property
    def mesh(self) -> Mesh:
        return self._pattern.mesh

    @property
    def counts(self) -> tuple[int, ...]:
        """The shards' lengths in the result of `A @ x`."""
        return self._pattern.spans[self._transposed].counts

    @property
    def T(self) -> csr_array:
        """The transpose, which shares the values and stays split by this matrix's rows."""
        return self._of(self._pattern, self.data, not self._transposed)

    def __repr__(self) -> str:
        return f"<csr_array of shape {self.shape}, {self.dtype}, with {self.nnz} stored values>"

    def __reduce__(self) -> Any:
        raise TypeError("a split csr_array cannot be pickled; use A.to_scipy()")

    def transpose(self) -> csr_array:
        return self.T

    def tocsr(self) -> csr_array:
        """Split by its own rows, which for a transpose moves the entries."""
        return csr_array(self) if self._transposed else self

    def conj(self) -> csr_array:
        return self._with(snapshot(conjugated(self.data)))

    def copy(self, *_: Any) -> csr_array:
        return self._with(self.data.copy())

    __copy__ = __deepcopy__ = copy

    def astype(self, dtype: Any) -> csr_array:
        matrix = self._with(self.data.astype(dtype))
        return matrix if matrix.dtype == self.dtype else matrix._merged()

    def _merged(self) -> csr_array:
        """With one value at each place, for functions of the values that are not linear."""
        if not self._pattern.has_duplicates:
            return self
        return self._of(*assembly.from_triplets(self._triplets(), self.shape, self.counts))

    def _triplets(self) -> tuple[Tensor, Tensor, Tensor]:
        row, column = (Tensor(self._pattern.coordinates(axis)) for axis in (0, 1))
        return (self.data, column, row) if self._transposed else (self.data, row, column)

    def toarray(self) -> Tensor:
        """A dense tensor, split by rows."""
        data, *places = self._triplets()
        return added_at(self._pattern.layout(self._transposed, self.shape[1:]), places, data)

    def to_scipy(self) -> Any:
        """The whole matrix on every rank, as SciPy's `csr_array`."""
        import scipy.sparse

        data, row, column = (part.detach().numpy() for part in self._triplets())
        return scipy.sparse.csr_array((data, (row, column)), shape=self.shape)

    def diagonal(self, k: int = 0) -> Tensor:
        """The entries `A[i, i + k]`, as a split vector."""
        data, row, column = self._triplets()
        kept = self._with(dk.where(column - row == k, data, self.dtype.type(0)))
        sums = kept @ dk.ones(self.shape[1], self.dtype, split=0, device=self.mesh)
        return sums[max(-k, 0) : max(self.shape[1] - k, 0)]

    def trace(self, offset: int = 0) -> Tensor:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None, dtype: Any = None) -> Tensor:
        """Of all entries, or of each column or row as a split vector."""
        if axis is None:
            return self.data.sum(dtype=dtype)
        if axis not in (0, 1, -1, -2):
            raise ValueError(f"sum: axis {axis} is out of range for a matrix")
        matrix, wide = self if axis % 2 else self.T, np.empty(0, self.dtype).sum(dtype=dtype).dtype
        ones = dk.ones(matrix.shape[1], wide, split=0, device=self.mesh)
        return matrix._with(matrix.data.astype(wide)) @ ones

    def mean(self, axis: int | None = None) -> Tensor:
        return self.sum(axis) / (
            self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        )

    def __matmul__(self, other: Any) -> Tensor:
        if issparse(other):
            raise TypeError(
                "matmul: two sparse matrices cannot be multiplied; use A @ (B @ x), or multiply "
                "by a vector to scale rows or columns"
            )
        x = as_tensor(other, self.mesh)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} have no common inner axis")
        note(mesh_of([self.data, x]), "sparse_matmul", a=self.data, T=self._transposed, x=x)
        return product(self._pattern, self.data, x, self._transposed)

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Tensor:
        return (self.T @ (other if issparse(other) else as_tensor(other, self.mesh).T)).T

    def _at_entries(self, other: Any) -> Any:
        """A number, or the values of a dense operand, broadcast, where this matrix has entries."""
        if issparse(other):
            raise TypeError("two sparse matrices can be added and subtracted, but no more")
        if type(other) in (int, float, complex):
            return other
        x = as_tensor(other, self.mesh)
        if np.broadcast_shapes(x.shape, self.shape) != self.shape:
            raise ValueError(f"shape {x.shape} cannot be broadcast to the matrix's {self.shape}")
        if x.size == 1:
            return x.reshape(())
        if x.ndim == 2 and 1 not in x.shape:
            return x[self._triplets()[1:]]
        is_column = x.shape[-1] == 1
        ones = dk.ones(self.shape[is_column], x.dtype, split=0, device=self.mesh)
        pair = (x.ravel(), ones) if is_column != self._transposed else (ones, x.ravel())
        return sampled(self._pattern, *pair)

    def __mul__(self, other: Any) -> csr_array:
        """Scale by a number, by a vector for the columns, by `v[:, None]` for the rows."""
        return self._with(self.data * self._at_entries(other))

    multiply = __rmul__ = __mul__

    def __truediv__(self, other: Any) -> csr_array:
        return self._with(self.data / self._at_entries(other))

    def __neg__(self) -> csr_array:
        return self._with(-self.data)

    def __abs__(self) -> csr_array:
        matrix = self._merged()
        return matrix._with(abs(matrix.data))

    def __add__(self, other: Any) -> Any:
        """Sparse for a sparse operand, and dense for a dense one."""
        if not issparse(other):
            if np.ndim(other):
                return self.toarray() + other
            if other != 0:
                raise NotImplementedError(
                    "adding a nonzero number to a sparse array is not supported"
                )
            return self.copy()
        if other.shape != self.shape:
            raise ValueError(f"add: the sparse shapes {self.shape} and {other.shape} differ")
        with self.mesh:
            other = other if isinstance(other, csr_array) else csr_array(other)
        if (other._pattern, other._transposed) == (self._pattern, self._transposed):
            return self._with(self.data + other.data)
        joined = [dk.concat(pair) for pair in zip(self._triplets(), other._triplets())]
        return self._of(*assembly.from_triplets(joined, self.shape, self.counts))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other
