"""Sparse matrices that are split by rows, as in `scipy.sparse`."""

import distkit.declared  # noqa: F401 (it loads the ops, which the methods of a tensor look up)
from distkit.ops.sparse.making import diags_array, eye_array, from_shards, load_npz
from distkit.ops.sparse.matrices import csr_array, issparse
from distkit.sparse import linalg

__all__ = ["csr_array", "diags_array", "eye_array", "from_shards", "issparse", "linalg", "load_npz"]
