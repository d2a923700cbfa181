"""Tensors, the expressions under them, and the tools with which ops are written."""
