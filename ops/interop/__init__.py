"""Tensors and the world outside: arrays, NumPy's dispatch, and the user's own functions."""
