"""Parallel array files and checkpoints."""
