"""Ops that count elements, or find those of some kind.

- `unique` and the set functions always return their values in order. Equal elements share their
  value's gradient; that of `intersect1d` goes to its first operand.
- A histogram passes gradients to its weights, and through its edges to whatever placed them.
"""
