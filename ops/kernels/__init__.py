"""Native kernels, for the CPU in C and for GPUs through NVRTC."""
