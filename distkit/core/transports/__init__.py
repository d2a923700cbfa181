"""Everything that passes between ranks. The only layer that imports mpi4py."""
