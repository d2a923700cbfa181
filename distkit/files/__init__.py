"""Parallel array files and checkpoints."""

from distkit.files.arrays import load, read_header, save
from distkit.files.checkpoints.loading import load_checkpoint
from distkit.files.checkpoints.saving import save_checkpoint
from distkit.files.checkpoints.series import Checkpoints
from distkit.files.tables import load_table, save_table

__all__ = [
    "Checkpoints",
    "load",
    "load_checkpoint",
    "load_table",
    "read_header",
    "save",
    "save_checkpoint",
    "save_table",
]
