"""Sparse matrices that are split by rows, as in `scipy.sparse`.

## Making a matrix

- From a SciPy matrix or an array that every rank has: `csr_array(matrix)`.
- From each rank's own rows: `from_shards(rows)`.
- From triplets, as tensors in any layout: `csr_array((data, (rows, columns)), shape)`.
- From CSR's three arrays: `csr_array((data, indices, indptr), shape)`.

If each rank has its own triplets, pass each of the three arrays through `dk.from_shards`. Triplets
may name any row; they are sorted across the ranks, and values at one place are added. `counts=`
sets the shards' numbers of rows.

## What a matrix does

- `A @ x`, `A.T @ x`, `x @ A`: A split tensor. `x` is a vector or a matrix.
- `2 * A`, `A / 2`, `A * v`, `A * v[:, None]`, `-A`, `abs(A)`, `conj`, `astype`: A matrix with the
  same pattern.
- `A + B`, `A - B`: A matrix. Unless both come from one matrix, the entries are sorted anew.
- `sum`, `mean`, `diagonal`, `trace`, `toarray`: A tensor.
- `A.data`: The stored values, as a split tensor. Gradients reach it, and whatever it was made from.
- `to_scipy`: The whole matrix, on every rank.

The first product works out which entries of `x` each shard's columns name. Every product then sends
only those, and matrices with the same pattern share that plan. `A.T @ x` sends the same amount
back.

A SciPy matrix times a split tensor works too, but it is split and planned at every call. In a loop,
convert it once.

## Solvers

- `cg`, for Hermitian positive definite systems: If it does not converge, `info` is the number of
  iterations.
- `gmres` and `bicgstab`, for any square system: The same, and negative after a breakdown.
- `lsqr`, for least squares: If it does not converge, `istop` is 7.
- `eigsh`, for a few eigenvalues: If it does not converge, it raises `ArpackNoConvergence`.

`A` and the preconditioner `M` may be sparse or dense matrices, or a `LinearOperator`, whose
functions get tensors. `cg`, `gmres` and `bicgstab` also take a plain function. Solutions are split.

The iterations are not recorded. A solution's gradient is one solve with the adjoint, to the same
relative tolerance, and reaches `b` and all that the operator's product depends on. If that solve
does not converge, `backward` raises `LinAlgError`. The gradient of `lsqr` needs full rank or
damping, and that of an eigenvector needs a distinct eigenvalue and no `M`. Solvers refuse second
derivatives.

## Differences from SciPy

- A matrix cannot be indexed, saved, or multiplied by another sparse matrix, and has no `indices` or
  `indptr`. There is no direct sparse solver.
- `A.T` is a `csr_array` that shares `A`'s shards. `A.T.tocsr()` splits it by its own rows.
- `eigsh` has only `mode="normal"`. With `sigma` it solves by `gmres`, unless you pass `OPinv`. It
  starts from the same vector in every run, and the signs of its vectors may differ from ARPACK's.
- `bicgstab` tests for a breakdown relative to the first residual, so the scale of `b` does not
  matter.
- On a GPU, cuSPARSE does the products, and need not give the same bits twice for `A.T @ x`.
  Patterns are built on the host, and integers are multiplied there. This has run only on the
  stand-in for CuPy.
"""

import distkit.declared  # noqa: F401 (it loads the ops, which the methods of a tensor look up)
from distkit.ops.sparse.making import diags_array, eye_array, from_shards, load_npz
from distkit.ops.sparse.matrices import csr_array, issparse
from distkit.sparse import linalg

__all__ = ["csr_array", "diags_array", "eye_array", "from_shards", "issparse", "linalg", "load_npz"]
