"""The programs that start ranks: each MPI's `mpiexec`, and Slurm."""
