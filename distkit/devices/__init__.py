"""NumPy and CuPy devices: allocate, copy, synchronise, run a function per shard."""

from distkit.devices.gpus import report

__all__ = ["report"]
