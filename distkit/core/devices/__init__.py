"""NumPy and CuPy devices: allocate, copy, synchronise, run a function per shard."""
