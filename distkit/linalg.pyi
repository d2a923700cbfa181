"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.linalg.squares import cho_solve as cho_solve
from distkit.ops.linalg.squares import cholesky as cholesky
from distkit.ops.linalg.norms import cond as cond
from distkit.ops.linalg.standard import cross as cross
from distkit.ops.linalg.squares import det as det
from distkit.ops.linalg.standard import diagonal as diagonal
from distkit.ops.linalg.eigen import eig as eig
from distkit.ops.linalg.eigen import eigh as eigh
from distkit.ops.linalg.eigen import eigvals as eigvals
from distkit.ops.linalg.eigen import eigvalsh as eigvalsh
from distkit.ops.linalg.squares import inv as inv
from distkit.ops.linalg.least_squares import lstsq as lstsq
from distkit.ops.linalg.standard import matmul as matmul
from distkit.ops.linalg.norms import matrix_norm as matrix_norm
from distkit.ops.linalg.squares import matrix_power as matrix_power
from distkit.ops.linalg.least_squares import matrix_rank as matrix_rank
from distkit.ops.linalg.standard import matrix_transpose as matrix_transpose
from distkit.ops.linalg.standard import multi_dot as multi_dot
from distkit.ops.linalg.norms import norm as norm
from distkit.ops.linalg.standard import outer as outer
from distkit.ops.linalg.least_squares import pinv as pinv
from distkit.ops.linalg.orthogonal import qr as qr
from distkit.ops.linalg.squares import slogdet as slogdet
from distkit.ops.linalg.squares import solve as solve
from distkit.ops.linalg.squares import solve_triangular as solve_triangular
from distkit.ops.linalg.orthogonal import svd as svd
from distkit.ops.linalg.orthogonal import svdvals as svdvals
from distkit.ops.linalg.standard import tensordot as tensordot
from distkit.ops.linalg.squares import tensorinv as tensorinv
from distkit.ops.linalg.squares import tensorsolve as tensorsolve
from distkit.ops.linalg.standard import trace as trace
from distkit.ops.linalg.standard import vecdot as vecdot
from distkit.ops.linalg.norms import vector_norm as vector_norm

__all__ = [
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
