"""Everything that passes between ranks. The only layer that imports mpi4py."""

from distkit.transports.choice import report

__all__ = ["report"]
