"""Ops that rearrange or join elements."""
