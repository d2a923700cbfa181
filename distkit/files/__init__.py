"""Parallel array files and checkpoints."""

from distkit.files.arrays import load, read_header, save

__all__ = ["load", "read_header", "save"]
