"""Sparse matrices that are split by rows, and the solvers that only multiply by a matrix."""
