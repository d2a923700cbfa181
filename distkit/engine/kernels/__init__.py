"""Native kernels, for the CPU in C and for GPUs through NVRTC."""

from .cpu import cpu_kernel

__all__ = ["cpu_kernel"]
