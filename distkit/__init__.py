"""Data-parallel arrays on NumPy, mpi4py and CuPy."""

__version__ = "0.1.0"
