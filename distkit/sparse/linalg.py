"""Iterative solvers, as in `scipy.sparse.linalg`."""

from scipy.sparse.linalg import ArpackNoConvergence

from distkit.ops.sparse.eigen import eigsh
from distkit.ops.sparse.least_squares import lsqr
from distkit.ops.sparse.operators import LinearOperator, aslinearoperator
from distkit.ops.sparse.solvers import bicgstab, cg, gmres

__all__ = [
    "ArpackNoConvergence",
    "LinearOperator",
    "aslinearoperator",
    "bicgstab",
    "cg",
    "eigsh",
    "gmres",
    "lsqr",
]
