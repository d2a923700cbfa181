"""Ops that put elements in order, or find their places in it."""
